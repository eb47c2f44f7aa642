"""Which OpenCL devices are offered."""

import types

import pytest

import accel_sdk as accel

backend = pytest.importorskip("accel_opencl.backend")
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
