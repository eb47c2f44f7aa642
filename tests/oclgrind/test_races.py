"""The gpu schedule under Oclgrind, which reports races and invalid accesses on standard error.

Run with: oclgrind --data-races --uniform-writes python -m pytest tests/oclgrind
"""

import re

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_opencl.dialect import OPENCL
from accel_sdk.codegen import GpuSchedule
from accel_sdk.units.plugin import accel_units
from codegen import gpu_cases as cases
from codegen.gpu_cases import blank, numbers


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCLGRIND_MAX_ERRORS", str(2**30))  # it falls silent after that many
        patch.setenv("ACCEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield opened()


def opened():
    device = accel.device("opencl")
    assert "Oclgrind" in device.info.name, __doc__
    assert isinstance(device.driver.schedule, GpuSchedule)  # it says that it is a GPU
    return device


@pytest.fixture
def silence(capfd):
    yield
    # check_unit's own notes go there too.
    assert re.sub(r"(?m)^\w+: its gradient is unsupported: .*\n", "", capfd.readouterr().err) == ""


@pytest.mark.parametrize("name", cases.CASES)
def test_every_path_is_clean(simulator, silence, name):
    cases.check(simulator, name)


def test_failed_guards_are_clean(simulator, silence):
    cases.check_guards(simulator)


@pytest.mark.parametrize("name", ["rows", "whole arrays", "scatter", "convolution"])
@pytest.mark.parametrize(
    "limits", [{"max_group_size": 3}, {"max_group_size": 100}, {"local_bytes": 1024}], ids=str
)
def test_small_devices_are_clean(simulator, silence, name, limits):
    cases.check(cases.limited(simulator, **limits), name)


def test_a_device_without_64_bit_atomics_is_clean(simulator, silence):
    cases.check(cases.limited(simulator, dialect=OPENCL), "scatter")


@pytest.mark.exhaustive
@pytest.mark.parametrize("unit", accel_units(), ids=lambda unit: unit.__name__)
def test_every_library_unit_is_clean(simulator, silence, unit, monkeypatch):
    # Oclgrind 21.10 cannot run some of what its optimiser and inliner make, such as llvm.abs.
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable -Dalways_inline=")
    # Small groups take the simulator less time, and give short rows a team.
    small = cases.limited(simulator, max_group_size=16, warp_size=4, blocks=(4,))
    check_unit(unit, small, examples=3, forms=1, stretch=False)


@attrs.frozen
class Careless:
    """A schedule that leaves out the `n`th barrier of its source, counted from `start`."""

    schedule: GpuSchedule
    n: int
    start: str = ""

    def generate(self, programs):
        module = self.schedule.generate(programs)
        start = module.source.index(self.start)
        found = list(re.compile(r"barrier\(.*\)").finditer(module.source, start))[self.n]
        source = module.source[: found.start()] + module.source[found.end() :]
        return attrs.evolve(module, source=source)


CALLS = {
    "reduction": (cases.centre_rows, [numbers(1, 40), blank(1, 40), blank(1, dtype=np.int32)]),
    "nested loops": (cases.mirror_rows, [numbers(1, 40), blank(1, 40), 1]),
    "scatter": (cases.scatter, cases.CASES["scatter"][1][0]),
    "product": (cases.product, [numbers(3, 9), numbers(9, 5), blank(3, 5)]),
    "short rows": (cases.swap_fields, cases.CASES["short rows"][1][0]),
    "transpose": (cases.add_transposed, [numbers(9, 64, 64), numbers(64, 64), blank(9, 64, 64)]),
    "recurrence": (cases.running_totals, cases.CASES["recurrences"][1][0]),
}


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize("name", CALLS)
def test_a_missing_barrier_is_reported(simulator, capfd, name, n):
    device = cases.limited(simulator, max_group_size=16)
    entry = {"nested loops": "_group(", "recurrence": "_chunks("}.get(name, "")
    device.driver.schedule = Careless(device.driver.schedule, n + (name == "nested loops"), entry)
    cases.results(device, *CALLS[name])
    assert "data race" in capfd.readouterr().err
