"""As much of tools/gpu_check.py as can be tried on the emulator."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


def gpu_check(*arguments, **environment):
    command = [sys.executable, TOOLS / "gpu_check.py", *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    return importlib.import_module("gpu_check")


def test_it_needs_a_gpu():
    status, output = gpu_check(CUDA_VISIBLE_DEVICES="")
    assert status == 2
    assert "needs an NVIDIA GPU" in output


def test_the_emulator_does_not_pass_for_a_gpu():
    status, output = gpu_check()
    assert status == 2
    assert "needs a real GPU, and found CPU-emulated" in output


def test_the_workloads_give_numpys_answers_and_the_emulator_no_timings():
    status, output = gpu_check("--emulated", "--only", "timings", "--peers", "false")
    assert "workloads in accel: passed" in output
    assert "workloads in cupy: FAILED" in output
    assert "milliseconds" not in output
    assert status == 1


def test_a_sanitizers_finding_fails_the_check(tmp_path):
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text('#!/bin/sh\ntest "$2" != racecheck\n')
    stand_in.chmod(0o755)
    status, output = gpu_check("--emulated", "--only", "sanitizer", PATH=str(tmp_path))
    assert "memcheck: passed" in output
    assert "racecheck: FAILED" in output
    assert status == 1


def test_a_part_that_overruns_is_stopped(tool):
    assert tool.run(["sleep", "600"], 0)[0] == "FAILED: not done in 0 s"


def test_the_table_judges_against_the_targets(tool):
    made_up = {
        "accel": {"copy": 0.002, "add": 0.003, "softmax": 0.004, "product": 0.005},
        "cupy": {"copy": 0.002, "add": 0.004, "softmax": 0.008, "product": 0.001},
    }
    assert [" ".join(line.split()) for line in tool.table(made_up).splitlines()[2:]] == [
        "add 3.000 4.000 100% met",
        "softmax 4.000 8.000 50% missed bandwidth",
        "product 5.000 1.000 missed CuPy",
    ]
