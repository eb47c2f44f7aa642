import pytest

import accel_sdk as accel


@pytest.fixture(scope="session")
def gpu(opencl):
    return accel.device(f"{opencl.spec},schedule=gpu")


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def scheduled(request, opencl):
    """An OpenCL device on each schedule."""
    return accel.device(f"{opencl.spec},schedule={request.param}")
