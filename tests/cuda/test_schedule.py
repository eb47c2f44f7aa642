"""The gpu schedule in CUDA's dialect."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import atomic_add, atomic_max, atomic_min, kernel, parallel
from codegen import gpu_cases as cases


@pytest.fixture(scope="module")
def gpu():
    """One binding is enough, as both launch the same code."""
    return accel.device("cuda:0,binding=cuda-bindings")


@pytest.mark.parametrize("name", cases.CASES)
def test_results_are_numpys(gpu, name):
    cases.check(gpu, name)


def test_a_failed_guard_leaves_no_thread_waiting(gpu):
    cases.check_guards(gpu)


@pytest.mark.parametrize("items", [1, 8, 64])
def test_small_groups_are_enough(gpu, items):
    cases.check(cases.limited(gpu, max_group_size=items), "rows")


@kernel
def gather_total(x, where, y):
    y[()] = sum(x[where[i]] for i in range(where.shape[0]))


def test_a_failed_guard_ends_a_whole_array_reduction(gpu):
    where = np.zeros(20_000, np.int32)
    where[4100] = 1
    y = gpu.array(np.float32(77))
    gather_total(gpu.zeros(1), gpu.array(where), y)
    with pytest.raises(IndexError, match="gather_total"):
        gpu.synchronize()
    assert y.numpy() == 77


@kernel
def tally(x, total, least, most):
    for i in parallel(x.shape[0]):
        atomic_add(total, i % 2, x[i])
        atomic_min(least, i % 2, x[i])
        atomic_max(most, i % 2, x[i])


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "f4", "f8"])
def test_atomics_of_every_dtype(gpu, dtype):
    x = cases.numbers(3000, dtype=np.int8).astype(dtype)
    if x.dtype.kind == "f":
        x = x * np.finfo(dtype).smallest_subnormal  # which a GPU's own atomicAdd flushes
        x[1] = np.nan
    arguments = [x, *(np.zeros(2, dtype) for _ in range(3))]
    expected = cases.results(accel.device("numpy"), tally, arguments)
    np.testing.assert_array_equal(cases.results(gpu, tally, arguments)[1:], expected[1:])


def test_the_bits_of_a_sum_do_not_depend_on_its_address(gpu):
    x = np.random.default_rng(0).standard_normal(9001, np.float32)
    totals = set()
    for shift in range(4):
        moved, total = gpu.empty(9008)[shift : shift + 9001], gpu.empty(())
        moved[...] = x
        cases.summarise(moved, total, gpu.empty((), np.int64))
        totals.add(total.numpy().tobytes())
    assert len(totals) == 1


def test_float16_rounds_once_from_float64(gpu):
    x = np.array([1 + 2.0**-11 + 2.0**-40, 65520, 2.0**-25, 2.0**-24, np.nan])
    y = gpu.empty(5, np.float16)
    accel.copy(gpu.array(x), y)
    np.testing.assert_array_equal(
        y.numpy(), np.float16([1 + 2.0**-10, np.inf, 0, 2.0**-24, np.nan])
    )
