"""`device` is each device under test. `$ACCEL_TEST_DEVICES` lists their specs, spaces between."""

import gc
import os
import types
from pathlib import Path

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

TESTS = Path(__file__).parent
NAMED = os.environ.get("ACCEL_TEST_DEVICES", "").split()

# Building kernels is most of the suite's time, and these folders build thousands. `make test` runs
# their tests on the backends that are not named here.
SLOW_ON = {
    "codegen examples workflow": ["opencl"],
    "frontend gradients passes unit units": ["cpu", "opencl"],
}

# Each of these takes minutes to build. In CI they run on `numpy` alone.
LONGEST = "test_types_and_values_are_pythons", "test_a_gradient_agrees_with_differences"

# By default the collector would spend a tenth of the time on IR, which has no cycles.
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if marker := _marker(item):
            item.add_marker(marker)


def _marker(item):
    """Which of the longer runs a test belongs to, if any."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    spec = str(given.get("device") or given.get("spec"))
    backend = "opencl" if "opencl" in item.fixturenames else spec.partition(":")[0]
    folders = " ".join(folders for folders, backends in SLOW_ON.items() if backend in backends)
    if not any(item.path.is_relative_to(TESTS / folder) for folder in folders.split()):
        return None
    # On a CPU, OpenCL builds what the `cpu` backend does, but with another compiler.
    repeats_cpu = given.get("device") == "opencl"
    return "exhaustive" if repeats_cpu or item.originalname in LONGEST else "slow"


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """Or each `gc.collect()` in a test would search all that earlier modules have kept."""
    gc.collect()
    gc.freeze()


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
