"""The statuses of cuda.bindings.driver, as the SDK's errors."""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as api

import accel_sdk as accel


def describe(status: Any) -> str:
    failed, text = api.cuGetErrorString(status)
    return str(status.name) if failed else f"{text.decode()} ({status.name})"


def checked(result: Sequence[Any]) -> Any:
    """What a call through cuda.bindings.driver gave, if it succeeded."""
    status, *values = result
    if status:
        kind = accel.AllocationError if "OUT_OF_MEMORY" in status.name else accel.DeviceError
        raise kind(f"CUDA: {describe(status)}")
    return values[0] if values else None
