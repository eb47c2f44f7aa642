"""The CUDA plugin's memory, transfers, graphs, threads and contexts."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from cuda.bindings import driver as api
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_cuda import launches, nvrtc, staging
from accel_cuda.errors import checked
from accel_sdk import units
from accel_sdk.lang import kernel, parallel
from accel_sdk.runtime.launch.step import link


@kernel
def step_on(x, by):
    for i in parallel(x.shape):
        x[i] = 2 * x[i] + by


@pytest.fixture
def graph_launches(monkeypatch):
    calls, real = [], api.cuGraphLaunch
    monkeypatch.setattr(api, "cuGraphLaunch", lambda *a: calls.append(a) or real(*a))
    return calls


@pytest.mark.parametrize(
    "nbytes", [1, 65536, 65537, staging.BLOCK_BYTES, 3 * staging.BLOCK_BYTES + 5]
)
def test_the_host_may_overwrite_what_it_has_just_uploaded(gpu, nbytes):
    data = np.random.default_rng(0).integers(0, 256, (3, nbytes), np.uint8)
    arrays, host = [], np.empty(nbytes, np.uint8)
    for row in data:
        host[:] = row
        arrays.append(gpu.array(host))
    host[:] = 0
    assert_array_equal([array.numpy() for array in arrays], data)


def test_small_uploads_that_go_round_the_pinned_blocks_all_arrive(gpu):
    size = staging.BLOCK_BYTES // 16 + 1
    arrays = [gpu.array(np.full(size, n, np.uint8)) for n in range(40)]
    assert [set(array.numpy().tolist()) for array in arrays] == [{n} for n in range(40)]


def test_a_dropped_array_is_reused_only_after_its_queued_work(gpu):
    x, y = gpu.array(np.arange(1000.0)), gpu.empty(1000, np.float64)
    address = x.view.buffer.address
    y[...] = x
    del x
    other = gpu.zeros(1000, np.float64)
    assert other.view.buffer.address == address
    assert_array_equal(y.numpy(), np.arange(1000.0))


def test_trimming_gives_pooled_memory_back(gpu):
    def is_allocated():
        with gpu.driver.context:
            attribute = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            return not api.cuPointerGetAttribute(attribute, address)[0]

    address = gpu.empty(1 << 22).view.buffer.address
    assert is_allocated()
    gpu.driver.trim()
    assert not is_allocated()


def test_spare_memory_is_given_back_before_it_runs_out(gpu):
    with gpu.driver.context:
        gpu.driver.trim()
        free = api.cuMemGetInfo()[1]
    for tenths in (6, 7):
        gpu.empty(free * tenths // 10, np.uint8)
    gpu.driver.trim()


def test_running_out_of_memory_loses_nothing(gpu):
    x = gpu.array([1, 2, 3])
    with pytest.raises(accel.AllocationError, match="out of memory"):
        gpu.empty(gpu.info.memory, np.uint8)
    assert x.numpy().tolist() == [1, 2, 3]


def test_arguments_are_laid_out_like_a_struct():
    packed = launches.pack([np.uint8(1), np.float32(0), np.True_, None, np.int16(2)])
    assert packed == b"\1\0\0\0" + bytes(4) + b"\1" + bytes(7) + bytes(8) + b"\2\0"


def test_repeated_launches_become_one_graph(gpu, graph_launches):
    x = gpu.zeros(3, np.int64)
    inner = gpu.driver.capture(link([step_on.bind(x, 1), step_on.bind(x, 0)]))
    both = gpu.driver.capture([inner, *link([step_on.bind(x, 3)])])
    expected = 0
    assert not x.numpy().any()
    for _ in range(5):
        both()
        expected = 8 * expected + 7
    assert x.numpy().tolist() == [expected] * 3
    assert len(graph_launches) == 3


def test_other_callables_run_in_their_turn(gpu, graph_launches):
    x, seen = gpu.zeros((), np.int64), []
    pair = link([step_on.bind(x, 1), step_on.bind(x, 1)])
    captured = gpu.driver.capture([*pair, lambda: seen.append(int(x.numpy())), *pair])
    assert not seen
    for _ in range(4):
        captured()
    assert seen == [2**n - 1 for n in (2, 6, 10, 14)]
    assert len(graph_launches) == 4


def test_a_spoilt_recording_leaves_the_launches_working(gpu, graph_launches):
    x, context = gpu.zeros((), np.int64), gpu.driver.context
    waits = launches.Queued(context, lambda stream: api.cuCtxSynchronize())
    captured = gpu.driver.capture([*link([step_on.bind(x, 1)]), waits])
    for _ in range(5):
        captured()
    assert x.numpy() == 31
    assert not graph_launches


def test_another_thread_may_trim_while_a_graph_is_recorded(gpu, graph_launches):
    x, context, trims = gpu.zeros((), np.int64), gpu.driver.context, []

    def trim_meanwhile(stream):
        if stream is context.recorder:
            trims.append(pool.submit(gpu.driver.trim))
            wait(trims, timeout=0.5)

    gpu.empty(1 << 20)  # so that there is something to trim
    captured = gpu.driver.capture(
        [*link([step_on.bind(x, 1)]), launches.Queued(context, trim_meanwhile)]
    )
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            captured()
    assert [trim.result() for trim in trims] == [None]
    assert (x.numpy(), len(graph_launches)) == (7, 1)


def test_with_graphs_off_a_wait_for_the_whole_gpu_never_fails(binding, graph_launches):
    device, statuses = accel.device(f"cuda:0,binding={binding},graphs=off"), []
    x = device.zeros((), np.int64)
    waits = launches.Queued(
        device.driver.context, lambda stream: statuses.extend(api.cuCtxSynchronize())
    )
    captured = device.driver.capture([*link([step_on.bind(x, 1)]), waits])
    for _ in range(5):
        captured()
    assert (x.numpy(), statuses, graph_launches) == (31, [api.CUresult.CUDA_SUCCESS] * 5, [])


def test_a_workflow_replays_as_one_graph(gpu, graph_launches):
    def network(device):
        x = np.random.default_rng(0).standard_normal((6, 5), np.float32)
        dense = units.Dense(x=x, features=4, activation="tanh", seed=1)
        softmax = units.Softmax(x=dense.y)
        loss = units.CrossEntropy(x=softmax.y, labels=np.int32([0, 1, 2, 3, 0, 1]))
        flow = accel.Workflow([dense, softmax, loss], mode="fast_run").init(device)
        for _ in range(5):
            flow.run()
        return loss.confusion.numpy()

    assert_array_equal(network(gpu), network("numpy"))
    assert len(graph_launches) == 3


def test_threads_share_every_gpu(gpus):
    start = threading.Barrier(4)

    def work(n):
        x = gpus[n % len(gpus)].array(np.full(20_000, n))
        step = accel.repeat(2, step_on.bind(x, n), step_on.bind(x, 0))
        start.wait()
        for _ in range(3):
            step()
        return set(x.numpy().tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{n * (4096 + 2730)} for n in range(4)]


def test_an_array_moves_between_gpus(gpu, gpus):
    moved = gpus[-1].array(gpu.array([1, 2, 3]))
    step_on(moved, 1)
    assert moved.numpy().tolist() == [3, 5, 7]


def test_another_librarys_context_is_left_current(gpu):
    last = checked(api.cuDeviceGet(checked(api.cuDeviceGetCount()) - 1))
    theirs = checked(api.cuDevicePrimaryCtxRetain(last))
    checked(api.cuCtxPushCurrent(theirs))
    try:
        x = gpu.array([1])
        step_on(x, 1)
        assert x.numpy() == 3
        assert int(checked(api.cuCtxGetCurrent())) == int(theirs)
    finally:
        checked(api.cuCtxPopCurrent())


def test_a_closed_device_opens_again(binding):
    device = accel.device(spec := f"cuda:0,binding={binding},cublas=off")
    x = device.array([1])
    device.close()
    device.close()
    with pytest.raises(accel.DeviceError, match="closed"):
        x.numpy()
    assert accel.device(spec).array([2]).numpy() == 2


@pytest.mark.parametrize("option", ["schedule=cpu", "binding=cupy", "graphs=1"])
def test_an_unknown_option_is_refused(option):
    with pytest.raises(accel.UsageError, match=f"cublas=on or cublas=off, .* not {option}"):
        accel.device(f"cuda:0,{option}")


def test_a_gpu_gets_the_newest_architecture_that_it_runs():
    assert [nvrtc.architecture(*cc) for cc in [(7, 5), (8, 6), (9, 5)]] == [75, 86, 90]
    with pytest.raises(accel.DeviceError, match=r"capability is 7\.0: use it through OpenCL"):
        nvrtc.architecture(7, 0)
    with pytest.raises(accel.DeviceError, match="update nvidia-cuda-nvrtc"):
        nvrtc.architecture(99, 0)


def test_a_compile_error_has_the_log(gpu):
    with pytest.raises(accel.CompileError, match='"missing" is undefined'):
        gpu.driver.context.load("__global__ void f() { missing(); }")
