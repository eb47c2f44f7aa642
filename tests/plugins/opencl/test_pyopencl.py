"""Sharing a context, a queue and arrays with pyopencl."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import accel_sdk as accel

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")
accel_opencl = pytest.importorskip("accel_opencl")

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(scope="module")
def queue(opencl):
    context = cl.Context([opencl.driver.device])
    yield cl.CommandQueue(context)
    del context  # not before, as some drivers' queues do not keep it alive


@pytest.fixture(params=["host memory", "own memory"])
def mine(request, queue, monkeypatch):
    """The second treats the device as it would a GPU."""
    if request.param == "own memory":
        monkeypatch.setattr("accel_opencl.full_driver.is_cpu", lambda device: False)
    device = accel_opencl.from_queue(queue)
    yield device
    device.close()


def test_a_queue_gives_one_device_that_works_on_it(queue, mine):
    assert accel_opencl.from_queue(queue) is mine
    assert accel_opencl.to_pyopencl(mine.zeros(2)).queue == queue


def test_an_out_of_order_queue_is_refused(queue):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(accel.UsageError, match="in order"):
        accel_opencl.from_queue(cl.CommandQueue(queue.context, properties=unordered))


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:3], np.s_[1:, ::2], np.s_[::-1, 3]], ids=str)
def test_a_round_trip_keeps_one_buffer_and_both_sides_see_writes(queue, mine, key):
    theirs, expected = cl_array.zeros(queue, (4, 6), np.float32), GRID.copy()
    view = theirs[key]
    x = mine.array(view, copy=False)
    back = accel_opencl.to_pyopencl(x)
    assert x.base is view
    assert (back.base_data, back.offset, back.strides) == (
        view.base_data,
        view.offset,
        view.strides,
    )
    theirs.set(GRID)
    assert np.array_equal(x.numpy(), GRID[key])
    x[...] = expected[key] = -1
    assert np.array_equal(theirs.get(), expected)


def test_an_export_shares_and_overlap_is_seen_when_it_returns(mine):
    x = mine.array(GRID)
    theirs = accel_opencl.to_pyopencl(x[1:3])
    theirs.set(np.zeros((2, 6), np.float32))
    assert x.numpy().any(axis=1).tolist() == [True, False, False, True]
    with pytest.raises(accel.UsageError, match="overlaps"):
        accel.copy(x[:2], mine.array(theirs, copy=False))


def test_a_pool_gets_its_block_back_only_when_the_last_view_goes(queue, mine):
    from pyopencl.tools import ImmediateAllocator, MemoryPool

    pool = MemoryPool(ImmediateAllocator(queue))
    view = mine.array(cl_array.to_device(queue, GRID, allocator=pool), copy=False)[1:]
    exported = accel_opencl.to_pyopencl(view)
    del view
    gc.collect()
    assert pool.active_blocks == 1
    assert np.array_equal(exported.get(), GRID[1:])
    del exported
    gc.collect()
    assert pool.active_blocks == 0


def test_an_export_keeps_shared_host_memory_alive(opencl):
    host = GRID.copy()
    alive, theirs = weakref.ref(host), accel_opencl.to_pyopencl(opencl.array(host, copy=False))
    del host
    gc.collect()
    assert np.array_equal(alive(), theirs.get())
    del theirs
    assert alive() is None


def test_an_array_of_another_context_can_only_be_copied(device, queue):
    theirs = cl_array.to_device(queue, GRID)
    with pytest.raises(accel.UsageError, match="cannot share"):
        device.array(theirs, copy=False)
    assert np.array_equal(device.array(theirs).numpy(), GRID)


def test_empty_arrays_go_both_ways(queue, mine):
    x = mine.array(cl_array.empty(queue, (3, 0), np.int32), copy=False)
    assert accel_opencl.to_pyopencl(x).get().shape == (3, 0)


def test_read_only_memory_is_not_handed_to_pyopencl(opencl):
    with pytest.raises(accel.UsageError, match="read-only"):
        accel_opencl.to_pyopencl(opencl.array(b"abc", copy=False))


@pytest.mark.parametrize("mine", ["own memory"], indirect=True)
def test_a_gpu_s_memory_reaches_the_host_only_as_a_copy(mine):
    x = mine.array(GRID)
    for share in (lambda: np.from_dlpack(x), lambda: mine.array(GRID, copy=False)):
        with pytest.raises(BufferError, match="copy"):
            share()
    assert np.array_equal(np.from_dlpack(x, device="cpu"), GRID)


def test_an_array_with_gaps_reaches_another_backend_through_its_own_device(queue, mine):
    theirs, host = cl_array.to_device(queue, GRID)[:, ::2], accel.device("numpy")
    with pytest.raises(accel.UsageError, match="wrap it on a device"):
        host.array(theirs)
    assert (host.array(mine.array(theirs, copy=False)).numpy() == GRID[:, ::2]).all()


def test_an_unpickled_array_of_a_queue_says_why_it_has_no_device(mine):
    with pytest.raises(accel.UsageError, match="from_queue"):
        pickle.loads(pickle.dumps(mine.zeros(2))).numpy()
