"""Counts of accesses and instructions, from NVRTC's code for an H100."""

import importlib
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def count(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    counts = importlib.import_module("gpu_counts")
    return lambda name: counts.count(counts.gpu_workloads.ALL[name])


@pytest.mark.parametrize(
    "name", ["softmax, rows of 10", "softmax, rows of 1024", "column sums, 401408x64", "transpose"]
)
def test_it_fills_the_device_and_moves_each_byte_once(count, name):
    counts = count(name)
    assert counts.heaviest[1] >= 264
    assert counts.adjacent > 0.95
    assert 0.9 < counts.moved < 1.1


def test_strided_accesses_would_be_seen(count, monkeypatch):
    monkeypatch.setattr("accel_sdk.codegen.gpu.transpose.transposed", lambda *_: None)
    counts = count("transpose")
    assert counts.adjacent < 0.3
    assert counts.moved > 4


@pytest.mark.parametrize("channels", [64, 128])
def test_a_convolution_has_at_most_one_other_instruction_for_each_multiply_add(count, channels):
    code, groups, _ = count(f"convolution 3x3, {channels} channels").heaviest
    assert groups >= 264
    assert code.overhead <= 1
