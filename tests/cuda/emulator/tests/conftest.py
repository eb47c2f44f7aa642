import ctypes
import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pycuda.driver as cuda
import pytest
from cuda.bindings import driver, nvrtc
from numpy.testing import assert_allclose, assert_array_equal
from pycuda.tools import DeviceMemoryPool

from .harness import SOURCE, checked, compile_cubin, on_device, primary_context, read, run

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


