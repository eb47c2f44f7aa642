"""The emulated driver gives NumPy's results for correct programs, as late as CUDA allows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycuda.driver as cuda
import pytest
from cuda.bindings import driver
from numpy.testing import assert_allclose, assert_array_equal
from pycuda.tools import DeviceMemoryPool

from .harness import checked, compile_cubin, on_device, read, run

# Correct programs


def test_both_devices_say_that_they_are_emulated():
    devices = [cuda.Device(i) for i in range(cuda.Device.count())]
    assert [device.compute_capability() for device in devices] == [(8, 6), (7, 5)]
    assert all("emulated" in device.name() for device in devices)
    assert devices[0].get_attributes()[cuda.device_attribute.WARP_SIZE] == 32


def test_elementwise_pipeline_matches_numpy_bit_for_bit(module, stream):
    x, y = np.random.default_rng(0).standard_normal((2, 4000), np.float32)
    pool, pinned = DeviceMemoryPool(), cuda.pagelocked_empty_like(x)
    on_x, on_y, copy = (pool.allocate(x.nbytes) for _ in range(3))
    cuda.memcpy_htod_async(on_x, x, stream)
    cuda.memcpy_htod_async(on_y, y, stream)
    axpy = module.get_function("axpy").prepare("fPPq")
    axpy.prepared_async_call((3, 1), (64, 1, 1), stream, 1.7, on_x, on_y, 1000)
    cuda.memcpy_dtod_async(copy, on_y, x.nbytes, stream)
    cuda.memcpy_dtoh_async(pinned, copy, stream)
    stream.synchronize()
    assert_array_equal(pinned, np.float32(1.7) * x + y)


def test_reduction_matches_numpy(module):
    x, total = np.arange(5 * 256.0), np.zeros(1)
    run(module, "total", x, total, grid=(5, 1), block=(256, 1, 1))
    assert total == x.sum()


def test_shuffles_and_votes(module):
    out, t = np.zeros((5, 64), np.int64), np.arange(64)
    run(module, "shuffles", out, block=(64, 1, 1))
    assert_array_equal(out[0] >> 33, t // 8 * 8 + 3)
    assert_array_equal(out[1] >> 33, np.where(t % 16 < 14, t + 2, t))
    assert_array_equal(out[2] >> 33, np.where(t % 32, t - 1, t))
    assert_array_equal(out[3] >> 33, np.where(t % 32 < 16, t ^ 1, t ^ 2))
    assert_array_equal(out[4], 1)


def test_atomics(module):
    wide, narrow = np.zeros(2, np.uint64), np.zeros(4, np.int32)
    run(module, "atomics", wide, narrow, grid=(2, 1), block=(50, 1, 1))
    assert wide.tolist() == [100 << 32, 99 << 32]
    assert narrow.tolist() == [-99, 7, 1, 5]


def test_every_thread_of_a_three_dimensional_launch_runs(module):
    out = np.zeros(24 * 30, np.uint32)
    run(module, "indices", out, grid=(2, 3, 4), block=(5, 3, 2))
    assert_array_equal(out, np.arange(out.size))


def test_math_functions_match_numpy(module):
    start = np.linspace(0.25, 4, 16)
    x, y, bits = start.astype(np.float32), start.copy(), np.zeros(16, np.uint32)
    expected_bits = x.view(np.uint32).astype(np.uint64) * 0x9E3779B9 >> 32
    run(module, "maths", x, y, bits, block=(16, 1, 1))
    assert_allclose(x, np.exp(start) + np.tanh(start) + start**-0.5 + start.clip(1), rtol=1e-6)
    assert_allclose(y, np.log1p(start) + start**1.5 + start.clip(None, 1), rtol=1e-14)
    assert_array_equal(bits, expected_bits)


def test_threads_share_two_devices():
    cubins = [compile_cubin(), compile_cubin(architecture=75)]

    def work(n):
        with on_device(n % 2):
            x = np.arange(n, n + 96, dtype=np.int32)
            module = cuda.module_from_buffer(cubins[n % 2])
            for _ in range(21):
                run(module, "reverse", x, np.int32(1), block=(96, 1, 1), shared=x.nbytes)
            del module
        return x

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(4))), np.arange(96)[::-1] + np.c_[:4])


def test_a_captured_graph_replays(module, stream):
    x, y = cuda.to_device(np.ones(4, np.float32)), cuda.to_device(np.zeros(4, np.float32))
    axpy = module.get_function("axpy").prepare("fPPq")
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    checked(driver.cuStreamBeginCapture(stream.handle, mode))
    axpy.prepared_async_call((1, 1), (1, 1, 1), stream, 2, x, y, 1)
    graph = checked(driver.cuStreamEndCapture(stream.handle))
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    checked(driver.cuGraphDestroy(graph))
    for _ in range(3):
        checked(driver.cuGraphLaunch(executable, stream.handle))
    checked(driver.cuGraphExecDestroy(executable))
    stream.synchronize()
    assert_array_equal(read(y, 4, np.float32), 6)


def test_waiting_spoils_a_capture(stream):
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    checked(driver.cuStreamBeginCapture(stream.handle, mode))
    with pytest.raises(cuda.Error, match="capturing"):
        stream.synchronize()
    assert driver.cuStreamEndCapture(stream.handle)[0].name.endswith("CAPTURE_INVALIDATED")


# Deferred work


def test_a_download_arrives_only_after_a_wait(stream):
    memory, host = cuda.to_device(np.int32([7])), cuda.pagelocked_zeros(1, np.int32)
    start = cuda.Event().record(stream)
    cuda.memcpy_dtoh_async(host, memory, stream)
    end = cuda.Event().record(stream)
    start.synchronize()
    assert host == 0
    with pytest.raises(cuda.Error, match="nothing has waited"):
        end.time_since(start)
    end.synchronize()
    assert host == 7
    assert end.time_since(start) > 0


@pytest.mark.parametrize("zeros", [cuda.pagelocked_zeros, np.zeros])
def test_an_upload_reads_the_host_s_memory_late(stream, zeros):
    memory, host = cuda.mem_alloc(4), zeros(1, np.int32)
    cuda.memcpy_htod_async(memory, host, stream)
    host[0] = 9
    stream.synchronize()
    assert read(memory, 1) == 9


def test_streams_are_unordered_until_one_waits_for_an_event(stream):
    memory = cuda.to_device(np.int32([0]))
    cuda.memset_d32_async(memory, 3, 1, stream)
    assert read(memory, 1) == 0
    blocking = cuda.Stream()
    blocking.wait_for_event(cuda.Event().record(stream))
    assert read(memory, 1) == 3  # The default stream waits for the blocking one.


def test_polling_makes_progress(stream):
    event = cuda.Event().record(stream)
    assert not any(event.query() for _ in range(1000))
    assert [event.query(), stream.is_done()] == [True, True]


# Poison


def test_new_device_memory_is_poisoned():
    assert np.isnan(read(cuda.mem_alloc(64), 16, np.float32)).all()


def test_shared_memory_is_poisoned_for_each_block(module):
    out = np.zeros(3, np.int32)
    run(module, "stale_shared", out, grid=(3, 1))
    assert_array_equal(out, -1)


@pytest.mark.parametrize("barrier", [True, False])
def test_a_missing_barrier_changes_the_result(module, barrier):
    x = np.arange(64, dtype=np.int32)
    run(module, "reverse", x, np.int32(barrier), block=(64, 1, 1), shared=x.nbytes)
    assert np.array_equal(x, np.arange(64)[::-1]) == barrier
