"""`device` is each device under test. `$ACCEL_TEST_DEVICES` lists their specs, spaces between."""

import os

import pytest
from hypothesis import HealthCheck, settings

import accel_sdk as accel

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

NAMED = os.environ.get("ACCEL_TEST_DEVICES", "").split()


def _open(spec):
    """A device that was asked for by name must open."""
    try:
        return accel.device(spec)
    except accel.DeviceError as error:
        if NAMED:
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=NAMED or ["numpy", "opencl"])
def device(request):
    return _open(request.param)


@pytest.fixture(scope="session")
def opencl():
    return _open("opencl")
