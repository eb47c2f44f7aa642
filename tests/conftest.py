"""`device` is each device under test. `$ACCEL_TEST_DEVICES` lists their specs, spaces between."""

import os
import types

import pytest
from hypothesis import HealthCheck, settings

import accel_sdk as accel
from accel_sdk.runtime.backends import plugins

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# What the plugin does for a program that has not imported pyopencl, as some of these tests do.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ["ACCEL_VERIFY_IR"] = "1"

NAMED = os.environ.get("ACCEL_TEST_DEVICES", "").split()


def _open(spec):
    """A device that was asked for by name must open."""
    try:
        return accel.device(spec)
    except accel.DeviceError as error:
        if NAMED:
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=NAMED or ["numpy", "cpu", "opencl"])
def device(request):
    return _open(request.param)


@pytest.fixture(scope="session")
def cpu():
    return _open("cpu")


@pytest.fixture(scope="session")
def opencl():
    return _open("opencl")


@pytest.fixture
def plug():
    """Registers functions as a plugin's hooks, until the test ends."""
    plugin = types.ModuleType("test_plugin")

    def register(**hooks):
        vars(plugin).update({name: accel.hookimpl(hook) for name, hook in hooks.items()})
        plugins.manager().register(plugin)

    yield register
    plugins.manager().unregister(plugin)
