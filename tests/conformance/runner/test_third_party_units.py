import json
from xml.etree import ElementTree

import pytest

LATER = "workflows/layout"
UNITS = """
import accel_sdk as accel

@accel.define
class Idle(accel.Unit):
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N")

@accel.define
class Plain(Idle):
    def steps(self):
        yield accel.copy.bind(self.x, self.y)

@accel.define
class Particular(Plain):
    def steps(self):
        return super().steps() if self.device.backend == "numpy" else ()

@accel.hookimpl
def accel_units():
    return [Idle, Plain, Particular]
"""


def install(folder, source):
    (folder / "their_units.py").write_text(source)
    (info := folder / "their_units-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-units\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accel_sdk]\ntheirs = their_units\n")


@pytest.fixture
def suite_with(python, tmp_path):
    """What the suite says of the selected checks, with `source` installed as a plugin."""

    def run(source, select):
        install(tmp_path, source)
        code = f"import accel_conformance as c; c.check_backend('numpy', select={select!r})"
        return python("-c", code, path=[tmp_path]).stderr

    return run


def test_a_registered_unit_is_checked_by_the_suite(suite_with):
    said = suite_with(UNITS, "Idle")
    assert "units/Idle failed on numpy:0: Idle never writes y[0]" in said
    assert "the unit's fault" in said
    assert "from their_units import Idle" in said


def test_a_plugin_that_does_not_load_fails_the_suite(suite_with):
    said = suite_with("import nothing_of_this_name\n", "theirs")
    assert "units/plugin-theirs failed" in said
    assert "No module named 'nothing_of_this_name'" in said


@pytest.fixture
def conform(python, tmp_path):
    """Runs some of `UNITS` and a check of a later layer, on a right device that is not numpy."""
    install(tmp_path, UNITS)
    main = "from accel_sdk.cli import main; main()"

    def run(*names):
        options = [f"--{kind}={tmp_path / kind}" for kind in ("json", "junit", "html")]
        options += [f"-k{name}" for name in (*names, LATER)]
        done = python(
            "-c", main, "conform", "--device=broken:0", "--jobs=1", *options, path=[tmp_path]
        )
        results = json.loads((tmp_path / "json").read_text())["results"]
        return done, {result["check"]: result for result in results}

    return run


def test_a_unit_that_fails_on_the_reference_does_not_count_against_the_device(conform, tmp_path):
    done, results = conform("units/Idle", "units/Plain")
    assert (done.returncode, results[LATER]["status"]) == (0, "passed")
    idle = results["units/Idle"]
    assert (idle["status"], idle["unit_at_fault"]) == ("excused", True)
    assert "device='numpy" in idle["script"]
    assert ElementTree.parse(tmp_path / "junit").find("testsuite").get("failures") == "0"
    for report in (done.stdout, *((tmp_path / kind).read_text() for kind in ("junit", "html"))):
        assert "it fails on the numpy backend too" in report
        assert "Idle never writes y" in report
        assert "checked against itself only" in report


def test_a_unit_that_fails_only_on_the_device_counts_against_the_device(conform):
    done, results = conform("units/Particular")
    assert (done.returncode, results[LATER]["status"]) == (1, "blocked")
    assert not results["units/Particular"]["unit_at_fault"]
