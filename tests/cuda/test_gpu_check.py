"""As much of tools/gpu_check.py as can be tried on the emulator."""

import argparse
import importlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.fixture
def gpu_check(tmp_path):
    def run(*arguments, **environment):
        command = [sys.executable, TOOLS / "gpu_check.py", "--out", tmp_path, *arguments]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        report = (tmp_path / "report.txt").read_text()
        assert report in done.stdout + done.stderr
        return done.returncode, report

    return run


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    return importlib.import_module


def test_it_needs_a_gpu(gpu_check):
    status, output = gpu_check(CUDA_VISIBLE_DEVICES="")
    assert status == 2
    assert "needs an NVIDIA GPU" in output


def test_the_emulator_does_not_pass_for_a_gpu(gpu_check):
    status, output = gpu_check()
    assert status == 2
    assert "needs a real GPU, and found CPU-emulated" in output


def test_the_workloads_give_numpys_answers_and_the_emulator_no_timings(gpu_check):
    status, output = gpu_check("--emulated", "--only", "timings", "--peers", "false")
    assert "workloads in accel: passed" in output
    assert "workloads in cupy: FAILED" in output
    assert "milliseconds" not in output
    assert status == 1


def test_a_wrong_result_is_not_timed(tool, capsys):
    def library(a, b, *_):
        workloads = {"copy": (lambda: None, b), "add": (lambda: a + b, None)}
        return tool("gpu_timings").Library(workloads, lambda: None, lambda array: array)

    assert not tool("gpu_timings").measure(library, 64, 0)
    assert re.fullmatch(r"copy is wrong .*\nseconds of add: .*\n", capsys.readouterr().out)


@pytest.fixture
def sanitize(gpu_check, tmp_path):
    """Runs that part, with this script for compute-sanitizer."""

    def run(script, *arguments):
        stand_in = tmp_path / "compute-sanitizer"
        stand_in.write_text(f"#!/bin/sh\n{script}\n")
        stand_in.chmod(0o755)
        path = f"{tmp_path}:{os.environ['PATH']}"
        return gpu_check("--emulated", "--only", "sanitizer", *arguments, PATH=path)

    return run


def test_a_crash_fails_only_its_own_step_and_the_report_is_written_on_the_way(sanitize, tmp_path):
    crash = f"cp {tmp_path}/report.txt {tmp_path}/early.txt; kill -SEGV $$"
    status, output = sanitize(f'if [ "$2" = racecheck ]; then {crash}; fi')
    assert re.findall(r"check: (\w+)", output) == ["passed", "FAILED", "passed"]
    early = re.findall(r"check: (.*)", (tmp_path / "early.txt").read_text())
    assert early == ["passed", "started, and not finished", "not reached"]
    assert status == 1


def test_a_sanitizer_that_refuses_the_device_has_not_run(sanitize):
    status, output = sanitize("echo '========= Error: Device not supported.'; exit 1")
    assert output.count("not run: it says 'Device not supported'") == 3
    assert status == 0


def test_a_step_that_hangs_is_stopped_and_leaves_time_for_the_next(tool, tmp_path):
    module = tool("gpu_check")
    steps = [module.Step("hangs", ["sleep", "600"], 1), module.Step("ends", ["true"], 9)]
    check = module.Check(argparse.Namespace(out=tmp_path), "", [], steps)
    check.run(time.monotonic() + 4)
    assert [step.verdict for step in steps] == ["FAILED: not done in 1 s", "passed"]


def test_skipped_tests_are_no_pass(gpu_check):
    status, output = gpu_check("--emulated", "--only", "exchange")
    assert re.findall(r"exchange with (\w+): not run: \w+", output) == ["torch", "cupy"]
    assert status == 0


def test_the_kit_has_every_test_that_it_runs_and_refuses_another_python(tool, tmp_path):
    tool("build_gpu_kit").copy_files(tmp_path)
    module = tool("gpu_check")
    check = module.Check(argparse.Namespace(), "", [])
    files = [step.command[-1] for step in (*check.tests(), *check.exchange())]
    collect = [*module.PYTEST, "--collect-only", *files]
    assert subprocess.run(collect, cwd=tmp_path, capture_output=True).returncode == 0
    (tmp_path / "python-version").write_text("3.1")
    done = subprocess.run([sys.executable, tmp_path / "run"], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:26]) == (2, "This kit is for Python 3.1")


def test_the_table_judges_against_the_targets(tool):
    made_up = {
        "accel": {"copy": 0.002, "add": 0.003, "softmax": 0.004, "product": 0.005},
        "cupy": {"copy": 0.002, "add": 0.004, "softmax": 0.008, "product": 0.001},
    }
    table = tool("gpu_timings_table").table(made_up)
    assert [" ".join(line.split()) for line in table.splitlines()[2:]] == [
        "add 3.000 4.000 100% met",
        "softmax 4.000 8.000 50% missed bandwidth",
        "product 5.000 1.000 missed CuPy",
    ]
