"""Shows, with no hand-picked tolerance, that a backend computes what NumPy would."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accel_conformance.checks.kernels import check_kernel
    from accel_conformance.checks.units import check_unit
    from accel_conformance.oracle.compare import ConformanceError
    from accel_conformance.runner.suite import check_backend

__all__ = ["ConformanceError", "check_backend", "check_kernel", "check_unit"]

# Every program that opens a device imports this package for its plugin, so hypothesis must wait.
_MODULES = "oracle.compare", "runner.suite", "checks.kernels", "checks.units"
_HOMES = dict(zip(__all__, _MODULES, strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
