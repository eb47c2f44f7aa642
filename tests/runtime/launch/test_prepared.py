"""A call that follows others like it takes a shorter way, and has to act as the first did."""

import gc
import os
import sys
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_conformance.checks.layers import launches
from accel_conformance.inputs.context import Context
from accel_conformance.oracle.compare import ConformanceError
from accel_sdk import ir
from accel_sdk.errors import ExtentError, PlacementError
from accel_sdk.lang import Const, kernel, parallel
from accel_sdk.runtime.launch import prepared

WARM = 3  # calls: the general way, the one that prepares a launch, and the one that reuses it
GAIN = 2


@kernel
def scale(x, gain, y):
    for i in parallel(len(y)):
        y[i] = gain * x[i]


@kernel
def shifted(x, by, y):
    assert by != 3
    for i in parallel(len(y)):
        y[i] = x[i + by]


@kernel
def put(value, y):
    y[0] = value


@kernel
def gather(x, at, y):
    for i in parallel(len(y)):
        y[i] = x[at[i]]


@kernel
def product(a, b, c):
    for i, j in parallel(c.shape):
        c[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)))


def warm(function, *args):
    for _ in range(WARM):
        function(*args)


def ramp(device, size=8):
    return device.array(np.arange(size, dtype=np.float32))


def assert_fails_as_a_first_call(error, function, *args):
    with pytest.raises(error) as first:
        kernel(function.function)(*args)
    for call in (function, function.bind):
        with pytest.raises(error) as later:
            call(*args)
        assert str(later.value) == str(first.value)


def test_other_arrays_views_and_scalars_are_not_bound_anew(device, monkeypatch):
    warm(scale, ramp(device)[:4], 1.0, ramp(device)[:4])
    monkeypatch.setattr(scale, "_bind", None)
    for n in range(4):
        x, y = ramp(device), device.zeros(8, np.float32)
        scale(x[n : n + 4], y=y[4 - n : 8 - n], gain=n + 0.5)
        assert_array_equal(y.numpy(), np.pad((n + 0.5) * np.arange(n, n + 4), (4 - n, n)))


def test_strides_sizes_and_dtypes_may_change_from_call_to_call(device):
    keys = np.s_[:4], np.s_[::2], np.s_[::-2], np.s_[3::-1], np.s_[5:5], np.s_[2:3], np.s_[:]
    for dtype, key in [(dtype, key) for dtype in ("f4", "i4") for key in keys] * WARM:
        host = np.arange(8, dtype=dtype)
        y = device.zeros(host[key].shape, dtype)
        scale(device.array(host)[key], 3, y)
        assert_array_equal(y.numpy(), 3 * host[key])


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_a_scalar_is_stored_as_numpy_stores_it(device, dtype):
    values = [0, 1, 1, 100, True, True, False, *map(dtype.type, (1, 1, 0, 7))]
    if dtype.kind == "f":
        values += [0.1, 0.0, -0.0, 1e-40, 65504.0, 1e5, -1e39, np.inf, np.nan, 2**24 + 1, 2**60]
    y, wanted = device.zeros(1, dtype), np.zeros(1, dtype)
    for value in values:
        put(value, y)
        with np.errstate(over="ignore"):
            wanted[0] = value
        assert y.numpy().tobytes() == wanted.tobytes(), value


def test_an_integer_that_does_not_fit_is_refused(device):
    warm(put, 127, y := device.zeros(1, np.int8))
    for value in (128, -129, 2**70):
        assert_fails_as_a_first_call(accel.RangeError, put, value, y)
    assert y.numpy() == 127


def test_bounds_and_assertions_are_checked_for_each_scalar_and_size(device):
    x, y = ramp(device), device.zeros(4, np.float32)
    for by, source, error in [
        (5, x, ExtentError),
        (-1, x, ExtentError),
        (4, x[:7], ExtentError),
        (0, x[:0], ExtentError),
        (3, x, accel.UsageError),
    ]:
        warm(shifted, x, 4, y)
        assert_fails_as_a_first_call(error, shifted, source, by, y)
    assert y.numpy().tolist() == [4, 5, 6, 7]


def test_a_scalar_may_end_a_loop(device):
    @kernel
    def count(n, y):
        for i in parallel(n):
            y[i] += 1

    y = device.zeros(4, np.int32)
    for n in (1, 1, 1, 4, 0, 2, 4):
        count(n, y)
    assert y.numpy().tolist() == [6, 3, 2, 2]
    assert_fails_as_a_first_call(ExtentError, count, 5, y)


def test_an_index_from_data_is_guarded_in_each_call(device):
    x, y = ramp(device), device.zeros(2, np.float32)
    for _ in range(WARM):
        gather(x, device.array([7, 1]), y)
        assert y.numpy().tolist() == [7, 1]
        gather(x, device.array([8, 1]), y)
        with pytest.raises(accel.BoundsError, match="axis 0 of `x`"):
            y.numpy()


def test_overlaps_are_refused_after_calls_that_had_none(device):
    x, host = ramp(device), np.zeros(8, np.float32)
    first, second = (device.array(host, copy=False) for _ in range(2))
    for source, by, target in [(x[:4], 0, x[1:5]), (x, 0, x), (first[:4], 0, second[1:5])]:
        warm(shifted, x[:4], 0, x[4:])
        warm(shifted, x, 0, ramp(device))
        assert_fails_as_a_first_call(accel.UsageError, shifted, source, by, target)


def test_calls_in_place_and_out_of_place_may_alternate(device):
    x, y = ramp(device), ramp(device)
    for _ in range(WARM):
        scale(x, 2.0, x)
        scale(x, 3.0, y)
    assert_array_equal([x.numpy(), y.numpy()], np.outer([8, 24], range(8)))


def test_read_only_memory_and_another_device_are_refused(device):
    warm(scale, x := ramp(device), 1.0, ramp(device))
    frozen = device.array(np.frombuffer(bytes(32), np.float32), copy=False)
    assert_fails_as_a_first_call(accel.UsageError, scale, x, 1.0, frozen)
    other = accel.device("cpu" if device.backend == "numpy" else "numpy")
    assert_fails_as_a_first_call(PlacementError, scale, x, 1.0, ramp(other))


def test_a_changed_global_closure_attribute_or_item_is_seen(device, monkeypatch):
    near, settings, table = 1, types.SimpleNamespace(gain=1), [1]

    @kernel
    def gained(y):
        y[0] = GAIN * near * settings.gain * table[0]

    def result():
        gained(y)
        first = y.numpy().item()
        warm(gained, y)
        return first

    y = device.zeros(1, np.int32)
    assert result() == 2
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert result() == 3
    near = 5
    assert result() == 15
    settings.gain = 7
    assert result() == 105
    table[0] = 2
    assert result() == 210


def test_constants_are_told_apart_as_in_a_first_call(device):
    class Table:  # like a tensor, it hashes by identity and compares by element
        __hash__ = object.__hash__

        def __init__(self, value):
            self.value = value

        def __eq__(self, other):
            return np.ones(2, bool)

    @kernel
    def choose(table: Const, y):
        y[0] = table.value

    y = device.zeros(1, np.float32)
    for value in (1, 2):
        warm(choose, Table(value), y)
        assert y.numpy() == value
    assert_fails_as_a_first_call(accel.ArgumentError, choose, [1], y)


def test_an_implementation_that_comes_later_is_used(device):
    fresh, calls, x = kernel(scale.function), [], ramp(device)
    warm(fresh, x, 1.0, x)
    fresh.implement(device.backend)(lambda device, x, gain, y: lambda: calls.append(gain))
    fresh(x, 2.0, x)
    assert calls == [2.0]


def test_a_driver_with_no_prepare_is_given_numpy_s_own_scalar_types(monkeypatch):
    device, seen = accel.device("numpy"), []
    bind = device.driver.bind
    monkeypatch.setattr(device.driver, "bind", lambda *a: seen.append(a[2]) or bind(*a))
    warm(kernel(put.function), 1, device.zeros(1, np.int64))
    assert {type(value) for uniforms in seen for value in uniforms.values()} == {np.int64}


def test_a_call_keeps_none_of_its_arrays(device):
    x, host = ramp(device), np.zeros(8, np.float32)
    warm(fresh := kernel(scale.function), x, 1.0, x)
    warm(fresh, x, 1.0, host)
    watched = weakref.ref(x.layout.storage), weakref.ref(host)
    del x, host
    device.synchronize()
    gc.collect()
    assert [each() for each in watched] == [None, None]


def test_threads_share_a_kernel_but_not_their_arguments(device):
    def work(number):
        x, y = ramp(device), device.zeros((200, 8), np.float32)
        for n, row in enumerate(y):
            scale(x, float(number * n), row)
        return y.numpy()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(results, np.multiply.outer(np.outer(range(4), range(200)), range(8)))


def test_a_forked_child_calls_with_its_own_arrays(cpu):
    warm(scale, x := ramp(cpu), 1.0, y := ramp(cpu))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            scale(x, 2.0, y)
        finally:
            os._exit(int(y.numpy()[7]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 14
    assert y.numpy()[7] == 7


def test_ever_new_sizes_and_scalars_hold_memory_steady(device):
    x, y = ramp(device, 4000), ramp(device, 4000)

    def blocks_after(sizes):
        for n in sizes:
            shifted(x, 4 + n // 2, y[:n])
        device.synchronize()
        gc.collect()
        return sys.getallocatedblocks()

    full = blocks_after(range(1, 1200))
    assert blocks_after(range(1200, 2400)) - full < 1200


def test_prepared_launches_keep_only_so_much_scratch_memory(opencl, monkeypatch):
    monkeypatch.setattr(prepared, "_REMEMBERED_SCRATCH", limit := 1 << 20)
    a, c = opencl.zeros((200, 200), np.float32), opencl.zeros((200, 200), np.float32)
    b, before = a.clone(), opencl.driver.allocated
    for rows in range(100, 200):
        product(a[:rows], b, c[:rows])
    kept = sum(template.scratch_bytes for template in opencl.templates.values())
    assert 0 < kept <= limit < opencl.driver.allocated - before


@pytest.mark.parametrize("stale", range(4), ids=["a scalar", "another", "an offset", "the other"])
def test_conformance_catches_an_update_that_leaves_a_number_as_it_was(cpu, monkeypatch, stale):
    def prepare(*arguments, real=cpu.driver.prepare):
        (launch, update), first = real(*arguments), {}

        def wrong(buffers, numbers):
            kept = first.setdefault(stale, numbers[stale])
            update(buffers, (*numbers[:stale], kept, *numbers[stale + 1 :]))

        return launch, wrong

    launches._repeated_calls(Context(cpu))
    monkeypatch.setattr(cpu, "templates", {})
    monkeypatch.setattr(cpu.driver, "prepare", prepare)
    with pytest.raises(ConformanceError, match="calls with other arrays and scalars gave"):
        launches._repeated_calls(Context(cpu))


def test_a_driver_that_has_its_own_bind_is_not_bypassed(cpu, monkeypatch):
    bound, inherited = [], cpu.driver.bind
    monkeypatch.setattr(cpu.driver, "bind", lambda *args: bound.append(args) or inherited(*args))
    x, y = cpu.array(np.ones(77, np.float32)), cpu.empty(77, np.float32)
    for gain in range(5):
        scale(x, float(gain), y)
    assert len(bound) == 5
    assert (y.numpy() == 4).all()
