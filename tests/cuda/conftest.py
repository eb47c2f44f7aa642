"""These tests need a CUDA driver: a real one, or the one that emulator/run.py supplies."""

import pytest

import accel_sdk as accel
from accel_cuda import bindings


@pytest.fixture(scope="session", params=bindings.NAMES)
def binding(request):
    if request.param == "pycuda":
        pytest.importorskip("pycuda.driver", exc_type=ImportError)
    return request.param


@pytest.fixture(scope="session")
def gpu(binding):
    return accel.device(f"cuda:0,binding={binding}")


@pytest.fixture(scope="session")
def gpus(binding):
    found = (device for device in accel.devices() if device.backend == "cuda")
    return [accel.device(f"{device.spec},binding={binding}") for device in found]
