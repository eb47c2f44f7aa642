"""The emulated driver gives NumPy's results for correct programs and rejects faulty ones."""

import ctypes
import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

if "CUDA_EMULATOR_RECORDS" not in os.environ:
    pytest.skip("run pytest through tests/cuda/emulator/run.py", allow_module_level=True)

import pycuda.driver as cuda
from cuda.bindings import driver, nvrtc
from pycuda.tools import DeviceMemoryPool

SOURCE = r"""
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
typedef unsigned long long u64;
struct __align__(16) Pack { float v[4]; };

template <class X> __device__ __forceinline__ X warp_sum(X x) {
    for (int step = 16; step; step /= 2) x += __shfl_xor_sync(~0u, x, step);
    return x;
}

KERNEL axpy(float a, const float4* __restrict__ x, float4* y, long long n) {
    for (long long i = I; i < n; i += gridDim.x * blockDim.x) {
        float4 u = x[i], v = y[i];
        y[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
    }
}
KERNEL __launch_bounds__(256) total(const double* x, double* sum) {
    __shared__ double partial[8];
    double value = warp_sum(x[I]);
    if (T % 32 == 0) partial[T / 32] = value;
    __syncthreads();
    if (T >= 32) goto done;
    double block_sum = warp_sum(T < 8 ? partial[T] : 0.0);
    if (T == 0) atomicAdd(sum, block_sum);
    done:;
}
KERNEL reverse(int* x, int barrier) {
    extern __shared__ __align__(16) int tile[];
    tile[T] = x[I];
    if (barrier) __syncthreads();
    x[I] = tile[blockDim.x - 1 - T];
}
KERNEL shuffles(long long* out) {
    long long x = (long long)T << 33;
    out[T] = __shfl_sync(~0u, x, 3, 8);
    out[64 + T] = __shfl_down_sync(~0u, x, 2, 16);
    out[128 + T] = __shfl_up_sync(~0u, x, 1);
    out[192 + T] = T % 32 < 16 ? __shfl_xor_sync(0xFFFF, x, 1) : __shfl_xor_sync(0xFFFF0000, x, 2);
    __syncwarp();
    out[256 + T] = __syncthreads_or(T == 40) + 2 * __syncthreads_or(0);
}
KERNEL atomics(u64* wide, int* narrow) {
    atomicAdd(wide, 1ull << 32);
    atomicMax(wide + 1, (u64)I << 32);
    atomicMin(narrow, -(int)I);
    if (atomicCAS(narrow + 1, 0, 7) == 0) atomicAdd(narrow + 2, 1);
    atomicExch(narrow + 3, 5);
}
KERNEL indices(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + T;
    unsigned i = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[i] = i;
}
KERNEL maths(float* x, double* y, unsigned* bits) {
    bits[T] = __umulhi(__float_as_uint(x[T]), 0x9E3779B9u);
    x[T] = expf(x[T]) + tanh(x[T]) + rsqrtf(x[T]) + fmaxf(x[T], 1.0f);
    y[T] = log1p(y[T]) + pow(y[T], 1.5) + min(y[T], 1.0);
}
KERNEL stale_shared(int* out) {
    __shared__ int cell[2];
    out[blockIdx.x] = cell[T];
    __syncthreads();
    cell[out[blockIdx.x] & 1] = cell[0] = 5;
}
KERNEL hungry(double* x) {
    double v[48];
    #pragma unroll
    for (int i = 0; i < 48; ++i) v[i] = x[i];
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < 48; ++i) x[i] = v[47 - i];
}
KERNEL trap(int* x, int i) { if (T == i) __trap(); }
KERNEL store(int* x, int i) { x[i] = -1; }
KERNEL load(int* x, int i) { x[0] = x[i]; }
KERNEL load_vector(int* x, int i) { *(int4*)x = *(int4*)(x + i); }
KERNEL store_pack(int* x, int i) { Pack p = {}; *(Pack*)(x + i) = p; }
KERNEL index_shared(int* x, int i) { __shared__ int s[4]; s[i] = T; __syncthreads(); *x = s[0]; }
KERNEL early_exit(int* x, int i) { if (T == i) return; __syncthreads(); }
KERNEL two_barriers(int* x, int i) {
    if (T < i) __syncthreads();
    else __syncthreads();
}
KERNEL half_warp(int* x, int i) { if (T < i) *x = __shfl_sync(~0u, i, 0); __syncthreads(); }
"""


@functools.cache
def compile_cubin(source=SOURCE, architecture=86):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"test.cu", 0, [], [])
    options = [b"-arch=sm_%d" % architecture, b"--fmad=false"]
    assert not nvrtc.nvrtcCompileProgram(program, len(options), options)[0]
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin


@functools.cache  # Dropping a context object would leave that context current.
def primary_context(ordinal):
    cuda.init()
    return cuda.Device(ordinal).retain_primary_context()


@contextmanager
def on_device(ordinal):
    context = primary_context(ordinal)
    context.push()
    try:
        yield
    finally:
        context.pop()


@pytest.fixture(autouse=True, scope="module")
def context():
    with on_device(0):
        yield


@pytest.fixture(scope="module")
def module(context):
    return cuda.module_from_buffer(compile_cubin())


@pytest.fixture
def stream():
    return cuda.Stream(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def run(module, name, *arguments, grid=(1, 1), block=(1, 1, 1), shared=0):
    """Launch a kernel, copying its array arguments in and out."""
    arguments = [cuda.InOut(a) if isinstance(a, np.ndarray) else a for a in arguments]
    module.get_function(name)(*arguments, grid=grid, block=block, shared=shared)


def read(memory, count, dtype=np.int32):
    return cuda.from_device(memory, count, dtype)


def checked(result):
    status, *values = result
    assert status == driver.CUresult.CUDA_SUCCESS
    return values[0] if values else None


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


@pytest.mark.parametrize(("zeros", "expected"), [(cuda.pagelocked_zeros, 9), (np.zeros, 0)])
def test_an_upload_reads_pinned_memory_late_and_pageable_memory_at_once(stream, zeros, expected):
    memory, host = cuda.mem_alloc(4), zeros(1, np.int32)
    cuda.memcpy_htod_async(memory, host, stream)
    host[0] = 9
    stream.synchronize()
    assert read(memory, 1) == expected


def test_streams_are_unordered_until_one_waits_for_an_event(stream):
    memory = cuda.to_device(np.int32([0]))
    cuda.memset_d32_async(memory, 3, 1, stream)
    assert read(memory, 1) == 0
    blocking = cuda.Stream()
    blocking.wait_for_event(cuda.Event().record(stream))
    assert read(memory, 1) == 3  # The default stream waits for the blocking one.


def test_polling_makes_progress(stream):
    event = cuda.Event().record(stream)
    assert [event.query(), event.query(), stream.is_done()] == [False, True, True]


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


# Calls that are refused


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"block": (257, 1, 1)}, "allows 256 threads per block, not 257"),
        ({"block": (1, 1, 65)}, r"block of \(1, 1, 65\)"),
        ({"grid": (0, 1)}, r"grid of \(0, 1, 1\)"),
        ({"grid": (1, 65536)}, r"grid of \(1, 65536, 1\)"),
        ({"shared": 48 * 1024}, "allows 49088 bytes of dynamic shared memory"),
    ],
)
def test_launch_limits(module, launch, message):
    with pytest.raises(cuda.Error, match=message):
        run(module, "total", np.zeros(1), np.zeros(1), **launch)


def test_registers_limit_the_block(module):
    hungry = module.get_function("hungry")
    assert hungry.num_regs > 96
    assert hungry.max_threads_per_block * hungry.num_regs <= 65536
    with pytest.raises(cuda.LaunchError, match="threads per block, not 1024"):
        run(module, "hungry", np.zeros(48), block=(1024, 1, 1))


def test_large_shared_memory_needs_opting_in(module):
    attribute = cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
    x, reverse = np.int32([1, 2]), module.get_function("reverse")
    with pytest.raises(cuda.Error, match="shared memory left"):
        reverse.set_attribute(attribute, 100 * 1024)
    reverse.set_attribute(attribute, 99 * 1024)
    run(module, "reverse", x, np.int32(1), block=(2, 1, 1), shared=99 * 1024)
    assert x.tolist() == [2, 1]


def test_argument_sizes_are_checked(module):
    with pytest.raises(cuda.Error, match="store takes 12 bytes of arguments, not 16"):
        run(module, "store", np.zeros(1), np.int64(0))


@pytest.mark.parametrize(("architecture", "runs"), [(75, 0), (80, 1), (89, 0), (90, 0), (120, 0)])
def test_a_cubin_must_suit_the_device(architecture, runs):
    cubin = compile_cubin('extern "C" __global__ void nothing() {}', architecture)
    if runs:
        assert cuda.module_from_buffer(cubin).get_function("nothing").binary_version == architecture
    else:
        with pytest.raises(cuda.Error, match=f"sm_{architecture} does not run on sm_86"):
            cuda.module_from_buffer(cubin)


def test_a_damaged_cubin_is_refused():
    cubin = bytearray(compile_cubin())
    cubin[1000] ^= 1
    with pytest.raises(cuda.Error, match="no source was recorded"):
        cuda.module_from_buffer(cubin)
    with pytest.raises(cuda.Error, match="not a cubin"):
        cuda.module_from_buffer(b"nonsense")


def test_copies_and_fills_stay_inside_their_allocation():
    memory = cuda.mem_alloc(10)
    with pytest.raises(cuda.Error, match="overrun the allocation by 1"):
        cuda.memcpy_htod(memory, bytes(11))
    with pytest.raises(cuda.Error, match="overrun the allocation by 2"):
        cuda.memset_d32(memory, 0, 3)
    address = int(memory)
    memory.free()
    with pytest.raises(cuda.Error, match="not in a live allocation"):
        read(address, 1)


def test_memory_runs_out():
    memory = cuda.mem_alloc(1000)
    free, _ = cuda.mem_get_info()
    with pytest.raises(cuda.MemoryError):
        cuda.mem_alloc(free + 1)
    memory.free()
    assert cuda.mem_get_info()[0] >= free + 1000


def test_handles_belong_to_their_context(module, stream):
    with on_device(1):
        with pytest.raises(cuda.Error, match="kernel is another context's"):
            run(module, "store", np.zeros(1), np.int32(0))
        with pytest.raises(cuda.Error, match="stream is another context's"):
            cuda.Event().record(stream)


def test_a_thread_needs_its_own_current_context():
    with ThreadPoolExecutor(1) as pool, pytest.raises(cuda.Error, match="no current context"):
        pool.submit(cuda.mem_get_info).result()


def test_a_forked_child_cannot_use_the_driver():
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(driver.cuInit(0)[0])
    )
    child.start()
    child.join()
    assert child.exitcode == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED


def test_the_rest_of_the_api_says_that_it_is_not_emulated():
    with pytest.raises(cuda.Error, match="cuMemAllocPitch_v2 is not emulated"):
        cuda.mem_alloc_pitch(16, 16, 4)


def test_devices_can_be_hidden():
    command = [sys.executable, "-c", "import pycuda.driver; pycuda.driver.init()"]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=env, capture_output=True, check=False)
    assert b"no CUDA-capable device" in result.stderr


# Kernels that fault. Each spoils its context, so each gets a process.

FAULT = """
import sys, numpy as np, pycuda.autoprimaryctx, pycuda.driver as cuda
kernel, index, owner = sys.argv[1], np.int32(sys.argv[2]), int(sys.argv[3])
module = cuda.module_from_buffer(sys.stdin.buffer.read())
context = cuda.Device(owner).retain_primary_context()
context.push()
memory = cuda.mem_alloc(40)
context.pop()
module.get_function(kernel)(memory, index, block=(32, 1, 1), shared=64)
print("launched")
for _ in range(2):
    try:
        cuda.Context.synchronize()
    except cuda.Error as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("kernel", "index", "owner", "message"),
    [
        ("store", 10, 0, "wrote just outside an allocation of 40 bytes"),
        ("store", -1, 0, "wrote just outside an allocation of 40 bytes"),
        ("store", 0, 1, "another device's memory"),
        ("load", 64, 0, "load, block (0, 0, 0), thread (0, 0, 0): illegal memory access"),
        ("load", -100_000, 0, "illegal memory access"),
        ("reverse", 1, 0, "thread (16, 0, 0): illegal memory access"),
        ("index_shared", 4, 0, "array index out of bounds"),
        ("load_vector", 1, 0, "misaligned address"),
        ("store_pack", 2, 0, "misaligned address"),
        ("early_exit", 5, 0, "thread (5, 0, 0): divergent barrier"),
        ("two_barriers", 5, 0, "thread (5, 0, 0): divergent barrier"),
        ("half_warp", 16, 0, "divergent warp"),
        ("trap", 3, 0, "thread (3, 0, 0): trap at line"),
    ],
)
def test_a_fault_surfaces_at_the_wait_and_sticks(kernel, index, owner, message):
    command = [sys.executable, "-c", FAULT, kernel, str(index), str(owner)]
    result = subprocess.run(command, input=compile_cubin(), capture_output=True, check=True)
    launched, first, second = result.stdout.decode().splitlines()
    assert launched == "launched"
    assert message in first
    assert second == first


def test_a_subprocess_records_its_source():
    script = """if True:
        import sys
        from cuda.bindings.nvrtc import *
        source = b'extern "C" __global__ void answer(int* x) { *x = ANSWER; }'
        _, program = nvrtcCreateProgram(source, b"a.cu", 0, [], [])
        nvrtcCompileProgram(program, 2, [b"-arch=sm_86", b"-DANSWER=42"])
        cubin = bytes(nvrtcGetCUBINSize(program)[1])
        nvrtcGetCUBIN(program, cubin)
        sys.stdout.buffer.write(cubin)
    """
    out = np.zeros(1, np.int32)
    cubin = subprocess.check_output([sys.executable, "-c", script])
    run(cuda.module_from_buffer(cubin), "answer", out)
    assert out == 42


# cuBLAS


def gemm(a, b, stream, *, transa=False, transb=False, math_mode=0, lda=None):
    """Return the status and 2 * op(a) @ op(b), computed into poisoned memory."""
    blas, handle = ctypes.CDLL("libcublas.so.13"), ctypes.c_void_p()
    (m, k), n = (a.T if transa else a).shape, b.shape[0 if transb else 1]
    memory = [cuda.to_device(x.tobytes("F")) for x in (a, b)] + [cuda.mem_alloc(m * n * a.itemsize)]
    on_a, on_b, on_c = (ctypes.c_void_p(int(x)) for x in memory)
    alpha, beta = (ctypes.byref(np.ctypeslib.as_ctypes_type(a.dtype)(x)) for x in (2, 0))
    function = blas.cublasSgemm_v2 if a.dtype == np.float32 else blas.cublasDgemm_v2
    assert blas.cublasCreate_v2(ctypes.byref(handle)) == 0
    assert blas.cublasSetStream_v2(handle, ctypes.c_void_p(stream.handle)) == 0
    assert blas.cublasSetMathMode(handle, math_mode) == 0
    operands = (on_a, lda or len(a), on_b, len(b))
    status = function(handle, transa, transb, m, n, k, alpha, *operands, beta, on_c, m)
    assert np.isnan(read(memory[2], m * n, a.dtype)).all()  # The product is deferred.
    stream.synchronize()
    assert blas.cublasDestroy_v2(handle) == 0
    return status, read(memory[2], (n, m), a.dtype).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transa", [False, True])
@pytest.mark.parametrize("transb", [False, True])
def test_gemm_is_column_major(stream, dtype, transa, transb):
    a, b = np.arange(12, dtype=dtype).reshape(3, 4), np.arange(20, dtype=dtype).reshape(4, 5)
    stored = (a.T if transa else a, b.T if transb else b)
    status, product = gemm(*stored, stream, transa=transa, transb=transb)
    assert status == 0
    assert_array_equal(product, 2 * a @ b)


def test_gemm_checks_leading_dimensions(stream, capfd):
    status, _ = gemm(np.ones((3, 4)), np.ones((4, 5)), stream, lda=2)
    assert status == 7
    assert "lda is 2 and must be at least 3" in capfd.readouterr().err


def test_tf32_loses_precision(stream):
    a, b = np.float32([[1 + 2**-20]]), np.float32([[0.5]])
    assert gemm(a, b, stream)[1] == a
    assert gemm(a, b, stream, math_mode=3)[1] == 1
