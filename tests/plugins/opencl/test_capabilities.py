"""Which OpenCL devices are offered."""

import types

import pytest

import accel_sdk as accel
from accel_sdk.codegen import GpuSchedule

accel_opencl = pytest.importorskip("accel_opencl")
backend = pytest.importorskip("accel_opencl.backend")
capabilities = pytest.importorskip("accel_opencl.capabilities")
schedules = pytest.importorskip("accel_opencl.schedules")
cl = pytest.importorskip("pyopencl")


@pytest.mark.parametrize(
    ("version", "compiler", "reason"),
    [
        ("OpenCL 1.1 Mesa", True, "older than OpenCL 1.2"),
        ("OpenCL 3.0", False, "no compiler"),
        ("OpenCL 3.0 PoCL HSTR: pthread-x86_64-pc-linux-gnu-generic", True, "know the CPU"),
    ],
)
def test_a_device_that_could_build_nothing_is_left_out_with_the_reason(
    monkeypatch, version, compiler, reason
):
    device = types.SimpleNamespace(
        name="Chip", version=version, available=True, compiler_available=compiler
    )
    platform = types.SimpleNamespace(get_devices=lambda: [device])
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
    with pytest.raises(accel.DeviceError, match=f"Chip: .*{reason}"):
        backend.OpenCLBackend().probe()


@pytest.fixture
def as_mesa(opencl, monkeypatch, tmp_path):
    """The real driver under Mesa's name, so that it is probed."""
    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cl.Platform, "vendor", "Mesa/X.org")
    return opencl.driver.device


def test_a_driver_that_finishes_a_long_loop_is_probed_once_and_kept(as_mesa, monkeypatch):
    assert capabilities.loop_limit(as_mesa) == 0
    monkeypatch.setattr(cl, "Context", None)
    assert capabilities.obstacle(as_mesa) == ""


def test_a_driver_that_cuts_loops_short_is_refused_unless_that_is_accepted(as_mesa, monkeypatch):
    cut = capabilities._LONG_LOOP.replace("state != 0", "turns < 65535")
    monkeypatch.setattr(capabilities, "_LONG_LOOP", cut)
    assert "after 65,535 turns" in capabilities.obstacle(as_mesa)
    with pytest.raises(accel.DeviceError, match="after 65,535 turns"):
        accel_opencl.from_queue(cl.CommandQueue(cl.Context([as_mesa])))
    monkeypatch.setenv("ACCEL_OPENCL_ALLOW_LOOP_LIMIT", "1")
    assert capabilities.obstacle(as_mesa) == ""
    assert isinstance(schedules.choose(as_mesa, {}), GpuSchedule)
