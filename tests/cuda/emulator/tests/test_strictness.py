"""The emulated driver rejects faulty programs, and its cuBLAS is as literal as the real one."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycuda.driver as cuda
import pytest
from cuda.bindings import driver
from numpy.testing import assert_array_equal

from .harness import compile_cubin, on_device, read, run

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
