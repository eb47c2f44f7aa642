"""Sharing host memory with NumPy and whatever speaks its protocols."""

import array
import gc
import weakref

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import kernel, parallel

VIEWS = [np.s_[...], np.s_[1:, 2:], np.s_[::-1, ::2], np.s_[:, 3], np.s_[2, 3, ...]]


@pytest.fixture
def device(device):
    if device.info.kind != "cpu":
        pytest.skip("only a CPU works on host memory")
    return device


@kernel
def double(x):
    for i in parallel(x.shape):
        x[i] *= 2


class Versioned:
    """Shows an array through DLPack alone."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **request):
        return self.inner.__dlpack__(**request)


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


class Interface:
    def __init__(self, inner):
        self.inner, self.__array_interface__ = inner, inner.__array_interface__


def grid():
    return np.arange(24, dtype=np.float32).reshape(4, 6).copy()


def place(host):
    return host.ctypes.data, host.shape, host.strides


@pytest.mark.parametrize("key", VIEWS, ids=str)
@pytest.mark.parametrize("shown", [np.asarray, memoryview, Versioned, Legacy, Interface])
def test_a_round_trip_keeps_one_address_and_both_sides_see_writes(device, shown, key):
    host, expected = grid(), grid()
    x = device.array(shown(host[key]), copy=False)
    assert place(np.from_dlpack(x)) == place(host[key])
    host[key] += 1
    double(x)
    device.synchronize()
    expected[key] = 2 * (expected[key] + 1)
    assert np.array_equal(host, expected)


@pytest.mark.parametrize("key", VIEWS, ids=str)
def test_an_export_waits_for_queued_work_and_then_shares(device, key):
    x, expected = device.array(grid()), 2 * grid()
    double(x)
    host = np.from_dlpack(x[key])
    assert np.array_equal(host, expected[key])
    assert place(np.asarray(x[key], copy=False)) == place(host)
    assert place(np.from_dlpack(Legacy(x[key]))) == place(host)
    host[...] = expected[key] = -1
    assert np.array_equal(x.numpy(), expected)


@pytest.mark.parametrize("dtype", "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_every_dtype_and_empty_shapes_go_both_ways(device, dtype, shape):
    host = np.ones(shape, dtype)
    back = np.from_dlpack(device.array(Versioned(host), copy=False))
    np.testing.assert_array_equal(back, host, strict=True)


@pytest.mark.parametrize("shown", [np.asarray, Versioned, Legacy])
def test_the_owner_lives_exactly_as_long_as_the_last_view(device, shown):
    host, released = grid(), []
    weakref.finalize(host, released.append, "once")
    owner = shown(host)
    view = device.array(owner, copy=False)[1:].T
    assert view.base is owner
    step = double.bind(view)
    step()
    del host, owner, view
    gc.collect()
    assert not released
    step()
    del step
    gc.collect()
    assert released == ["once"]


@pytest.mark.parametrize("consume", [np.from_dlpack, lambda x: x.__dlpack__()])
def test_an_export_keeps_the_memory_and_lets_go_whether_consumed_or_not(device, consume):
    x = device.array(grid())
    memory, held = weakref.ref(x.layout.storage), consume(x[1:])
    del x
    gc.collect()
    assert memory() is not None
    del held
    assert memory() is None


@pytest.mark.parametrize("shown", [np.asarray, memoryview, Versioned, Interface])
def test_read_only_stays_read_only(device, shown):
    host = grid()
    host.flags.writeable = False
    x = device.array(shown(host), copy=False)[1:]
    for write in (lambda: x.__setitem__(..., 0), lambda: double(x), x.map("rw").__enter__):
        with pytest.raises(accel.UsageError, match="read-only"):
            write()
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()
    assert (x.readonly, x.clone().readonly) == (True, False)
    assert not np.from_dlpack(x).flags.writeable
    assert np.array_equal(x.numpy(), grid()[1:])


@pytest.mark.parametrize(
    ("data", "dtype", "reason"),
    [
        ([1.0, 2.0], None, "offers no memory"),
        (np.ones(3), np.float32, "its dtype is float64"),
        (np.ones(3, ">f4"), None, "byte order"),
        (np.zeros(3, "f4,u1")["f0"], None, "not aligned"),
    ],
)
def test_what_cannot_be_shared_raises_and_can_still_be_copied(device, data, dtype, reason):
    with pytest.raises(BufferError, match=reason) as caught:
        device.array(data, dtype, copy=False)
    assert isinstance(caught.value, accel.UsageError)
    for copy in (True, None):
        assert np.array_equal(device.array(data, dtype, copy=copy).numpy(), data)


def test_memory_at_an_odd_address_is_shared_only_by_a_device_that_declares_it(device):
    data = np.zeros(13, np.uint8)[1:].view(np.float32)
    if device.info.unaligned:
        device.array(data, copy=False)[1] = 7
        assert data.tolist() == [0, 7, 0]
    else:
        with pytest.raises(BufferError, match="not aligned"):
            device.array(data, copy=False)
    for copy in (True, None):
        assert np.array_equal(device.array(data, copy=copy).numpy(), data)


def test_a_mask_is_never_dropped(device):
    with pytest.raises(accel.UsageError, match="mask"):
        device.array(np.ma.array([1.0], mask=[True]), copy=False)


def test_copies_are_independent(device):
    host = grid()
    x = device.array(Versioned(host))
    np.from_dlpack(x, copy=True)[...] = host[...] = 0
    assert np.array_equal(x.numpy(), grid())


def test_the_standard_library_s_buffers_are_shared(device):
    numbers = array.array("i", [1, 2, 3])
    device.array(numbers, copy=None)[1] = 7
    device.synchronize()
    assert list(numbers) == [1, 7, 3]


def test_overlap_is_seen_through_a_round_trip(device):
    x = device.array(np.arange(8, dtype=np.float32))
    twin = device.array(np.from_dlpack(x), copy=False)
    with pytest.raises(accel.UsageError, match="overlaps"):
        accel.copy(x[:-1], twin[1:])
    twin[1:] = x[:-1]
    assert x.numpy().tolist() == [0, 0, 1, 2, 3, 4, 5, 6]


def test_two_devices_on_the_host_share_memory(opencl):
    x = accel.device("numpy").array(grid())
    double(opencl.array(x, copy=False))
    opencl.synchronize()
    assert np.array_equal(x.numpy(), 2 * grid())


def test_an_exported_output_follows_its_workflow(device):
    first = units.Copy(x=grid())
    second = units.Add(a=first.y, b=first.y)
    flow = accel.Workflow([first, second]).init(device)
    host = np.from_dlpack(second.y)
    for scale in (1, 3):
        first.x = scale * grid()
        flow.run()
        device.synchronize()
        assert np.array_equal(host, 2 * scale * grid())


def test_host_memory_has_no_stream_no_other_device_and_no_cuda_interface(device):
    x = device.zeros(3)
    assert x.__dlpack_device__() == (1, 0)
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(ValueError, match="no streams"):
        x.__dlpack__(stream=1)
    with pytest.raises(BufferError, match="cannot go"):
        x.__dlpack__(dl_device=(2, 0))
