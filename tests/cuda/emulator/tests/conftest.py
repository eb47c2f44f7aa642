import pycuda.driver as cuda
import pytest
from cuda.bindings import driver

from .harness import compile_cubin, on_device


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
