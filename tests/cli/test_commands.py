import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import accel_sdk as accel
from accel_sdk.cli import main
from accel_sdk.runtime.backends import tuning


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_units_lists_each_with_its_plugin_and_summary():
    add = {"plugin": "units", "unit": "Add", "summary": "`y = a + b`, with NumPy's broadcasting."}
    assert add in json.loads(command("units", "--json").stdout)
    assert add["summary"] in command("units").stdout


def test_an_error_of_the_sdk_is_a_message_and_status_2():
    result = command("bench", "--device", "abacus")
    assert (result.exit_code, "cannot open 'abacus'" in result.stderr) == (2, True)


def test_bench_gives_each_workload_its_share_of_a_measured_limit(opencl):
    report = json.loads(command("bench", "--device", opencl.spec, "--json").stdout)
    rows = {row["workload"]: row for row in report["rows"]}
    assert rows["copy"]["share"] == 1
    assert rows["add"]["GB/s"] * rows["add"]["ms"] == pytest.approx(3 * 4 * 2**24 / 1e6)
    assert rows["add"]["share"] == rows["add"]["GB/s"] / report["limits"]["GB/s"]


def test_a_stored_tuning_reaches_the_next_driver_unless_it_is_damaged(
    opencl, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path))
    default = opencl.driver.schedule.chunk
    chunk = next(value for value in tuning.knobs(opencl.driver)["chunk"] if value != default)

    def opened():
        return opencl._opener().schedule.chunk

    path = tuning.store(opencl, {"chunk": chunk, "cores": 0})
    assert opened() == chunk
    for damage in ("", "[]", '{"format": 1, "settings": {"chunk": 0}}'):
        path.write_text(damage)
        assert opened() == default
    tuning.store(opencl, {"chunk": chunk})
    assert "its defaults again" in command("tune", "--device", opencl.spec, "--reset").stdout
    assert opened() == default


def test_tune_stores_the_fastest_candidate_that_is_right(opencl, tmp_path, monkeypatch):
    class Workload:
        name, step = "made up", accel.copy.bind(opencl.zeros(1), opencl.zeros(1))

        def right(self):
            return opencl.driver.schedule.chunk != 1

        def seconds(self):
            return opencl.driver.schedule.chunk

    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("accel_sdk.cli.benchmark._workloads", lambda device: [Workload()])
    monkeypatch.setattr(tuning, "knobs", lambda driver: {"chunk": (64, 1, 128)})
    output = command("tune", "--device", opencl.spec).stdout
    tuning.attempt(opencl, {})
    assert "{'chunk': 1} gets made up wrong" in output
    (path,) = tmp_path.glob("tuning-*.json")
    assert json.loads(path.read_text())["settings"] == {"chunk": 64}


@pytest.mark.parametrize(
    "name", ["2fast", "a b", "größe", "x--y", "class", "json", "numpy", "none"]
)
def test_new_refuses_a_name_that_python_cannot_take(name, tmp_path):
    assert command("new", "unit", str(tmp_path / name)).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "pyproject.toml").write_text("mine")
    assert "is there already" in command("new", "unit", str(tmp_path / "mine")).stderr
    assert (tmp_path / "mine" / "pyproject.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("kind", "module"),
    [
        ("unit", "leaky_relu"),
        ("backend", "accel_leaky_relu"),
        ("backend --no-c", "accel_leaky_relu"),
    ],
)
def test_what_new_writes_passes_mypy(kind, module, tmp_path):
    assert command("new", *kind.split(), str(tmp_path / "LeakyRelu")).exit_code == 0
    cache = f"--cache-dir={os.path.abspath('.mypy_cache')}"
    mypy = [sys.executable, "-m", "mypy", "--strict", cache, f"LeakyRelu/src/{module}"]
    checked = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
