"""Offers the standard units to conformance, as any package of units would."""

from typing import Any

import accel_sdk as accel


@accel.hookimpl
def accel_units() -> list[type[accel.Unit]]:
    from accel_sdk import units

    classes: Any = (
        item for name in units.__all__ if isinstance(item := getattr(units, name), type)
    )
    return [cls for cls in classes if cls.ports()]
