"""The gpu schedule, run by whatever OpenCL driver there is."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.codegen import CpuSchedule, GpuSchedule
from accel_sdk.codegen.gpu import narrow
from codegen import gpu_cases as cases


@pytest.mark.parametrize("name", cases.CASES)
def test_results_are_numpys(gpu, name):
    cases.check(gpu, name)


def test_a_failed_guard_leaves_no_item_waiting(gpu):
    cases.check_guards(gpu)


@pytest.mark.parametrize("name", ["rows", "whole arrays", "scatter", "product"])
def test_groups_of_one_item_are_enough(gpu, name):
    cases.check(cases.limited(gpu, max_group_size=1), name)


@pytest.mark.parametrize("name", ["convolution", "product", "batched product"])
def test_products_too_large_for_32_bits_count_in_64(gpu, name, monkeypatch):
    monkeypatch.setattr(narrow, "LIMIT", 0)
    cases.check(cases.limited(gpu), name)


def test_a_loop_counts_past_32_bits(gpu):
    cases.check_long_loop(cases.limited(gpu, max_group_size=1))


def test_addresses_reach_past_32_bits(gpu):
    x = gpu.empty(2**31 + 1, np.uint8)  # of which three pages are ever touched
    accel.copy(gpu.array(np.uint8([1, 2, 3])), x[:: 2**30])
    assert [x[at].numpy() for at in (0, 2**30, 2**31)] == [1, 2, 3]


def test_the_kind_of_device_picks_the_schedule_unless_the_spec_does(opencl, gpu):
    default = {"cpu": CpuSchedule, "gpu": GpuSchedule}[opencl.info.kind]
    assert isinstance(opencl.driver.schedule, default)
    assert isinstance(gpu.driver.schedule, GpuSchedule)


@pytest.mark.parametrize("option", ["schedule=tpu", "speed=gpu"])
def test_an_unknown_option_is_refused(opencl, option):
    with pytest.raises(accel.UsageError, match=f"schedule=cpu or schedule=gpu, not {option}"):
        accel.device(f"{opencl.spec},{option}")
