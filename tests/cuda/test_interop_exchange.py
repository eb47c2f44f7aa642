"""Sharing CUDA memory: with pycuda, and through DLPack and the CUDA array interface."""

import gc
import types
import weakref

import numpy as np
import pytest
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda import to_pycuda
from accel_cuda.errors import checked

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
VIEWS = [np.s_[...], np.s_[1:3], np.s_[1:, ::2], np.s_[::-1, 3]]
NON_BLOCKING = 1


@pytest.fixture
def cuda(gpu):
    """pycuda, with the primary context current."""
    driver = pytest.importorskip("pycuda.driver", exc_type=ImportError)
    with accel.device("cuda:0,binding=pycuda").driver.context:
        yield driver
        gc.collect()


@pytest.fixture
def gpuarray(cuda):
    import pycuda.gpuarray

    return pycuda.gpuarray


def shown(array, **changes):
    interface = array.__cuda_array_interface__ | changes
    return types.SimpleNamespace(__cuda_array_interface__=interface, array=array)


class Shown:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class Versioned:
    def __init__(self, inner):
        self.inner, self.__dlpack_device__ = inner, inner.__dlpack_device__

    def __dlpack__(self, **request):
        return self.inner.__dlpack__(**request)


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


def address(array):
    return array.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("key", VIEWS, ids=str)
def test_a_round_trip_with_pycuda_keeps_one_address_and_both_see_writes(gpu, gpuarray, key):
    theirs, expected = gpuarray.to_gpu(0 * GRID), GRID.copy()
    view = theirs[key]
    x = gpu.array(view, copy=False)
    back = to_pycuda(x)
    assert x[...].base is view
    assert (address(back), back.shape, back.strides) == (address(view), view.shape, view.strides)
    theirs.set(GRID)
    assert np.array_equal(x.numpy(), GRID[key])
    x[...] = expected[key] = -1
    assert np.array_equal(theirs.get(), expected)


def test_a_gpuarray_lives_exactly_as_long_as_the_last_view_and_its_work(gpu, gpuarray):
    theirs, released, y = gpuarray.to_gpu(GRID), [], gpu.zeros((3, 6))
    weakref.finalize(theirs, released.append, "once")
    view = gpu.array(theirs, copy=False)[1:]
    del theirs
    gc.collect()
    assert not released
    y[...] = view
    del view
    assert np.array_equal(y.numpy(), GRID[1:])
    assert released == ["once"]


def borrowed(gpu, array, released):
    """A wrapper of `array`, whose owner adds to `released` when it goes."""
    owner = Shown(array)
    weakref.finalize(owner, released.append, "once")
    return gpu.array(owner, copy=False)


def test_dropping_a_wrapper_does_not_wait_for_its_work(gpu, monkeypatch):
    x, y, released, waits = gpu.zeros(5 << 20), gpu.zeros(1), [], []
    step = accel.copy.bind(x[:1], y)
    for _ in range(20):  # the backlog waits for a launch until it knows how long that takes
        step()
        y[...] = x[:1]
    gpu.synchronize()
    wait = gpu.driver.context.backlog._wait
    monkeypatch.setattr(gpu.driver.context.backlog, "_wait", lambda *a: waits.append(a) or wait(*a))
    for _ in range(3):
        wrapper = borrowed(gpu, x, released)
        y[...] = wrapper[:1]
        before = len(waits)
        del wrapper
        assert len(waits) == before
    gpu.synchronize()
    assert released == ["once"] * 3


def test_with_nothing_queued_an_owner_goes_with_its_wrapper(gpu):
    wrapper = borrowed(gpu, gpu.zeros(4), released := [])
    gpu.synchronize()
    del wrapper
    assert released == ["once"]


def test_dropped_wrappers_hold_back_only_a_part_of_the_gpu(gpu):
    x, y, released = gpu.empty(gpu.info.memory // 16, np.uint8), gpu.empty(1, np.uint8), []
    for count in range(1, 17):
        y[...] = borrowed(gpu, x, released)[:1]
        assert count - len(released) <= 4


@pytest.mark.parametrize("export", [to_pycuda, lambda x: x.__dlpack__(max_version=(1, 0))])
def test_an_export_keeps_the_memory_until_it_is_dropped(gpu, cuda, export):
    x = gpu.array(GRID)
    memory, held = weakref.ref(x.view.buffer), export(x[1:])
    del x
    gc.collect()
    assert memory() is not None
    del held
    assert memory() is None


@pytest.mark.parametrize("key", VIEWS, ids=str)
@pytest.mark.parametrize("protocol", [Versioned, Legacy, shown])
def test_every_protocol_carries_offsets_and_strides(gpu, protocol, key):
    x, expected = gpu.array(GRID), GRID.copy()
    twin = gpu.array(protocol(x[key]), copy=False)
    assert twin.__cuda_array_interface__ == x[key].__cuda_array_interface__
    twin[...] = expected[key] = -1
    assert np.array_equal(x.numpy(), expected)


def test_the_interface_is_version_3(gpu):
    x = gpu.array(GRID)
    assert x.__dlpack_device__() == (2, 0)
    assert x[1:].__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 6),
        "typestr": "<f4",
        "data": (address(x) + 24, False),
        "strides": None,
        "stream": gpu.driver.context.stream.handle,
    }
    assert address(x[:0]) == 0
    assert gpu.array(shown(x[:0]), copy=False).numpy().shape == (0, 6)


def test_work_takes_its_turn_on_the_stream_that_the_interface_names(gpu, cuda, gpuarray):
    theirs, stream, y = gpuarray.to_gpu(0 * GRID), cuda.Stream(NON_BLOCKING), gpu.zeros((6, 4))
    x = gpu.array(shown(theirs, stream=stream.handle), copy=False)
    theirs.set_async(GRID, stream)
    accel.copy(x.T, y)
    assert np.array_equal(y.numpy(), GRID.T)
    x[...] = 5
    seen = theirs.get_async(stream)
    stream.synchronize()
    assert (seen == 5).all()


def test_the_stream_that_the_interface_names_may_be_destroyed_after_the_import(gpu):
    memory, y = gpu.zeros(3, np.int32), gpu.zeros(3, np.int32)
    gpu.synchronize()
    with gpu.driver.context:
        stream = checked(api.cuStreamCreate(NON_BLOCKING))
        checked(api.cuMemsetD32Async(address(memory), 7, 3, stream))
        x = gpu.array(shown(memory, stream=int(stream)), copy=False)
        checked(api.cuStreamDestroy(stream))
    y[...] = x
    assert y.numpy().tolist() == [7, 7, 7]


def test_dlpack_makes_the_consumer_s_stream_wait(gpu, cuda):
    x, stream, host = gpu.zeros(3), cuda.Stream(NON_BLOCKING), np.zeros(3, np.float32)
    gpu.synchronize()
    x[...] = 7
    x.__dlpack__(stream=stream.handle)
    cuda.memcpy_dtoh_async(host, address(x), stream)
    stream.synchronize()
    assert host.tolist() == [7, 7, 7]
    with pytest.raises(accel.UsageError, match="not 0"):
        x.__dlpack__(stream=0)


def test_read_only_stays_read_only(gpu):
    x = gpu.array(GRID)
    locked = gpu.array(shown(x, data=(address(x), True)), copy=False)
    assert locked.__cuda_array_interface__["data"][1] is True
    assert gpu.array(Versioned(locked), copy=False).readonly
    for misuse in (lambda: locked.__setitem__(0, 0), lambda: to_pycuda(locked), locked.__dlpack__):
        with pytest.raises(accel.UsageError, match="read-only"):
            misuse()


def test_what_cannot_be_shared_says_why(gpu):
    x = gpu.array(GRID)
    for message, data in {
        "offers no memory": GRID,
        "stream 0": shown(x, stream=0),
        "mask": shown(x, mask=x),
        "not an address in CUDA memory": shown(x, data=(GRID.ctypes.data, False)),
        "not aligned": shown(x, data=(address(x) + 1, False)),
    }.items():
        with pytest.raises(BufferError, match=message):
            gpu.array(data, copy=False)
    with pytest.raises(BufferError, match="offers no memory"):
        accel.device("numpy").array(x, copy=False)


def test_another_gpu_s_memory_can_only_be_copied(gpu, gpus):
    x = gpu.array(GRID)
    for other in gpus[1:]:
        with pytest.raises(BufferError, match="it is on cuda:0"):
            other.array(shown(x), copy=False)
        assert np.array_equal(other.array(Versioned(x)).numpy(), GRID)


def test_copies_reach_the_host_and_other_backends(gpu, gpuarray):
    assert np.array_equal(np.from_dlpack(gpu.array(GRID), device="cpu"), GRID)
    for device in (gpu, accel.device("numpy")):
        assert np.array_equal(device.array(gpuarray.to_gpu(GRID)).numpy(), GRID)
