"""Adds `accel conform`. Every program that opens a device imports this, so it stays light."""

from typing import Any

import accel_sdk as accel


@accel.hookimpl
def accel_commands() -> list[Any]:
    from accel_conformance.cli import conform

    return [conform]
