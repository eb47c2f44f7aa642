"""`accel conform`: its exit status, its reports, and its file of known failures."""

import json
from xml.etree import ElementTree

import pytest

import accel_sdk as accel
from accel_conformance.runner.known_failures import read_known_failures

ACCEL = "-c", "from accel_sdk.cli import main; main()"
CRASHING, REFUSING = "broken:0,fault=crash", "broken:0,fault=refusestobuild"


@pytest.fixture(scope="module")
def run(python, tmp_path_factory):
    """One run on three devices: one crashes, one refuses a build, and one lacks float64."""
    folder = tmp_path_factory.mktemp("reports") / "new folder"
    checks = "primitives/sqrt/float primitives/erf/float32 reductions/random/bits".split()
    done = python(
        *(*ACCEL, "conform", "--seed=5", "--jobs=1"),
        *(f"--device={spec}" for spec in (CRASHING, REFUSING, "broken:2")),
        *(f"-k{check}" for check in checks),
        *(f"--{form}={folder / form}" for form in ("json", "junit", "html")),
    )
    assert done.returncode == 1, done.stderr
    report = json.loads((folder / "json").read_text())
    return done, folder, report, {(r["device"], r["check"]): r for r in report["results"]}


def test_a_crash_is_a_failure_with_a_script_and_the_run_goes_on(run, python, tmp_path):
    *_, results = run
    crash = results[CRASHING, "primitives/sqrt/float32"]
    assert crash["status"] == "failed"
    assert results[CRASHING, "primitives/erf/float32"]["status"] == "passed"
    assert "np.array([1.0], np.float32)" in crash["script"]
    (tmp_path / "example.py").write_text(crash["script"])
    assert python(tmp_path / "example.py").returncode == -11


def test_a_broken_layer_stops_those_that_need_it_and_says_so(run):
    done, *_, results = run
    assert results[CRASHING, "reductions/random/bits"]["status"] == "blocked"
    assert "Blocked: reductions/random/bits: not run, since primitives/sqrt/float32" in done.stdout


def test_a_declared_lack_is_unsupported_and_stops_nothing(run):
    *_, results = run
    assert results["broken:2", "primitives/sqrt/float64"]["status"] == "unsupported"
    assert results["broken:2", "reductions/random/bits"]["status"] == "passed"


def test_reports_record_device_driver_versions_and_seed(run):
    _, folder, report, results = run
    assert report["seed"] == 5
    assert report["devices"]["broken:2"]["driver"].startswith("NumPy")
    assert {"accel-sdk", "numpy", "hypothesis", "python"} <= set(report["versions"])
    assert 0 < max(error for _, error in results["broken:2", "primitives/erf/float32"]["ulps"]) < 1
    suites = ElementTree.parse(folder / "junit").getroot()
    counts = [[suite.get(key) for key in ("tests", "failures", "skipped")] for suite in suites]
    assert counts == [["4", "1", "1"]] * 2 + [["4", "0", "1"]]
    assert suites[0].find("properties/property[@name='seed']").get("value") == "5"


def test_names_and_messages_stay_text(run):
    done, folder, *_ = run
    page = (folder / "html").read_text()
    assert r"no erf here &lt;b&gt;[red]\x1b[2J" in page
    assert "&lt;i&gt;Broken&lt;/i&gt; &amp; [bold]co" in page
    assert "<polyline" in page
    assert not any(text in page for text in ("<script", "src=", "<link", "<i>"))
    assert r"no erf here <b>[red]\x1b[2J" in done.stdout
    assert "<i>Broken</i> & [bold]co" in done.stdout


def test_a_known_failure_does_not_fail_and_one_that_passes_is_reported(python, tmp_path):
    (path := tmp_path / "known").write_text("primitives/erf  # no erf\nprimitives/exp broken\n")
    options = f"--device={REFUSING}", f"--known-failures={path}", f"--json={tmp_path / 'json'}"
    done = python(*ACCEL, "conform", *options, "-k/erf/float32", "-k/exp/float32", "-krandom/bits")
    assert done.returncode == 0, done.stdout
    assert "Fixed: primitives/exp/float32 passes, but is listed" in done.stdout
    results = json.loads((tmp_path / "json").read_text())["results"]
    assert [result["status"] for result in results] == ["fixed", "known", "passed"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--device=nowhere"], "cannot open 'nowhere'"),
        (["-kmemory", "-kno such check"], "no check at the quick level matches 'no such check'"),
        (["--json=-"], "goes to a file"),
        (["--device=broken:2", "-kprimitives/exp/float64"], "nothing was checked on broken:2"),
        ([f"--html={__file__}/report.html"], "cannot write in"),
    ],
)
def test_what_could_not_run_or_checked_nothing_exits_with_2(python, options, words):
    done = python(*ACCEL, "conform", *options)
    assert done.returncode == 2
    assert words in done.stderr
    assert "Nothing failed" not in done.stdout


CHECKS = ["primitives/exp/float32", "primitives/expm1/float32", "units/Dense"]


@pytest.mark.parametrize(
    ("text", "spec", "covered"),
    [
        ("\ufeff# a title\r\n\r\n primitives/exp \t# why\r\n", "numpy:0", CHECKS[:1]),
        ("*/float32 OpenCL\nUnits/Dense cuda", "opencl:1,schedule=gpu", CHECKS[:2]),
        ("units opencl:0\nprimitives opencl:1,schedule=cpu", "opencl:1,schedule=gpu", []),
        ("units cuda:3,cublas=off\nunits numpy:7", "numpy:0", []),
        ("units opencl,schedule=gpu", "opencl:1,schedule=gpu", CHECKS[2:]),
    ],
)
def test_known_failures_name_checks_and_devices(tmp_path, text, spec, covered):
    (path := tmp_path / "known").write_text(text, "utf-8", newline="")
    entries = read_known_failures(path, CHECKS)
    assert [check for check in CHECKS if any(e.covers(check, spec) for e in entries)] == covered


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\nunits/Dence", r"known:2: no check .* did you mean units/Dense"),
        (b"units is broken here", r"known:1: .* `CHECK \[DEVICE\]"),
        (b"units numpy\nunits opncl:0", r"known:2: no backend .*'opncl'.* did you mean opencl"),
        (b"units flaky", r"known:1: no backend .* put `#` before a reason"),
        (b"units numpy,schedule=gpu", r"known:1: the numpy backend has no options"),
        ("units".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_of_known_failures_is_refused(tmp_path, content, words):
    (path := tmp_path / "known").write_bytes(content)
    with pytest.raises(accel.UsageError, match=words):
        read_known_failures(path, CHECKS)


def test_a_released_script_of_a_workflow_still_finds_its_function():
    from accel_conformance.checks.layers import workflows
    from accel_conformance.layers.workflows import compare_modes

    assert compare_modes is workflows.compare_modes
