"""What the real NVRTC makes of every kernel of every registered unit. It needs no GPU."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_cuda import nvrtc
from accel_cuda.dialect import CUDA, OPTIONS
from accel_sdk import units
from accel_sdk.codegen import GpuSchedule
from accel_sdk.units.plugin import accel_units
from codegen import gpu_cases as cases

ARCHITECTURES = (75, 80, 90, 120)
SCHEDULE = GpuSchedule(dialect=CUDA, cores=100, max_group_size=1024, local_bytes=48 << 10)


@functools.cache
def sources(unit):
    """Of the float32 programs that checking the unit has a device compile."""
    device = accel.device("numpy")
    with mock.patch.object(device, "compile", wraps=device.compile) as spy:
        check_unit(unit, device, examples=4, forms=1, stretch=False)
    programs = {program for call in spy.call_args_list for program in call.args[0]}
    plain = (p for p in programs if all(array.dtype != np.float64 for array in p.arrays))
    return sorted({SCHEDULE.generate([program]).source for program in plain})


@functools.cache
def compiled(source):
    options = (*OPTIONS, "--ptxas-options=--verbose", "--no-cache")
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda sm: nvrtc.compile(source, sm, options), ARCHITECTURES))


def spills(log):
    found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log)
    assert found, log
    return {entry: int(nbytes) for entry, nbytes in found if int(nbytes)}


@pytest.mark.exhaustive
@pytest.mark.parametrize("unit", accel_units(), ids=lambda unit: unit.__name__)
def test_kernels_compile_for_every_architecture_and_spill_nothing(unit):
    for source in sources(unit):
        for sm, result in zip(ARCHITECTURES, compiled(source), strict=True):
            assert f".target sm_{sm}" in result.ptx
            assert not spills(result.log), f"sm_{sm}"


@pytest.mark.parametrize("unit", [units.Add, units.Multiply, units.Activation, units.Softmax])
def test_elementwise_kernels_move_16_bytes_at_a_time(unit):
    moving = [source for source in sources(unit) if "load4_f32" in source]
    assert moving
    for source in moving:
        for result in compiled(source):
            assert re.search(r"st(\.global)?\.v4\.[fub]32", result.ptx)
            assert re.search(r"ld\.global(\.nc)?\.v4\.[fub]32", result.ptx)


def case_source(name):
    function, calls = cases.CASES[name]
    step = function.bind(*cases.place(accel.device("numpy"), calls[-1])[1])
    return SCHEDULE.generate([step.program]).source


def test_a_product_keeps_its_sums_in_registers():
    for result in compiled(case_source("convolution")):
        assert set(re.findall(r"(\d+) bytes stack frame", result.log)) == {"0"}
        assert "fma.rn.f32" in result.ptx
        assert re.search(r"ld\.shared\.v4\.[fb]32", result.ptx)


def test_nothing_else_is_contracted():
    for result in compiled(case_source("elementwise")):
        assert "add.rn.f32" in result.ptx  # with a rounding mode, ptxas may not fuse it either
        assert not re.search(r"fma\.rn\.f32|(add|mul)\.f32", result.ptx)


def test_a_spill_would_be_seen():
    source = """extern "C" __global__ __launch_bounds__(1024) void greedy(volatile float *x) {
        float held[100];
        #pragma unroll
        for (int n = 0; n < 100; n++) held[n] = x[n];
        #pragma unroll
        for (int n = 0; n < 100; n++) x[n] = held[99 - n];
    }"""
    assert all("greedy" in spills(result.log) for result in compiled(source))
