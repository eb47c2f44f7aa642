"""Compiles and launches with pycuda alone, so that these tests owe nothing to the plugin."""

import functools
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver, nvrtc

SOURCE = Path(__file__).with_name("kernels.cu").read_text()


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
