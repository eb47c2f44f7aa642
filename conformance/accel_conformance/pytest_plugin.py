"""Gives pytest a `device` fixture. Nothing of the SDK is imported until a test asks for one."""

import os
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import accel_sdk as accel


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("accel-sdk").addoption(
        "--accel-device",
        action="append",
        default=[],
        metavar="SPEC",
        help="a device for the `device` fixture; repeatable (default: $ACCEL_DEVICE, or every one)",
    )


def _specs(config: pytest.Config) -> list[str]:
    import accel_sdk as accel

    named: list[str] = (
        config.getoption("accel_device") or os.environ.get("ACCEL_DEVICE", "").split()
    )
    return named or [each.spec for each in accel.devices()]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Only our own `device` asks for this, so another project's fixture of that name is left alone.
    if "accel_device_spec" in metafunc.fixturenames:
        metafunc.parametrize("accel_device_spec", _specs(metafunc.config), indirect=True)


@pytest.fixture(scope="session")
def accel_device_spec(request: pytest.FixtureRequest) -> str:
    """The spec of each device under test."""
    return str(request.param)


@pytest.fixture(scope="session")
def device(accel_device_spec: str) -> "accel.Device":
    """Each accel-sdk device under test. One that was named and does not open is an error."""
    import accel_sdk as accel

    return accel.device(accel_device_spec)
