"""Holds a unit's kernels to its hand-written `reference`."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.unit_examples import arrays_at, by_port
from accel_conformance.inputs.values import Host
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError, describe, element, expect, first
from accel_conformance.oracle.intervals import Intervals
from accel_conformance.oracle.structs import as_floats

_SINGLE = float(np.finfo(np.float32).eps)


def _evaluate(
    unit: Any, precision: type, out_of_range: Callable[[str, int], object]
) -> dict[str, Host]:
    hosts = {n: array.numpy() for n, array in arrays_at(unit, "input", "state", "parameter")}
    dtypes: dict[str, Any] = {"f": precision, "c": np.promote_types(precision, np.complex64)}
    ports = by_port({n: x.astype(dtypes.get(x.dtype.kind, x.dtype)) for n, x in hosts.items()})
    parameters = inspect.signature(unit.reference).parameters
    if all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
        ports = {name: value for name, value in ports.items() if name in parameters}
    with (
        np.errstate(all="ignore", over="call", under="call", call=out_of_range),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        results = unit.reference(**ports)
    expect(isinstance(results, Mapping), "`reference` must return a dict of outputs and new state")
    found: dict[str, Host] = {}
    for name, value in results.items():
        if name in unit.ports() and unit.ports()[name].many:
            found |= {f"{name}[{n}]": np.array(item) for n, item in enumerate(value)}
        elif value is not None:
            found[name] = np.array(value)
    return found


class Reference:
    """What `reference` expects of a unit's next run.

    It runs in float64 and in float32. How far the two differ measures its own error, and it is
    never trusted beyond float32's precision: its job is to check formulas, not last bits.
    """

    def __init__(self, unit: accel.Unit) -> None:
        self.name = type(unit).__name__
        self.out_of_range: list[str] = []  # a long product can leave even float64's
        self.double = _evaluate(unit, np.float64, lambda how, _: self.out_of_range.append(how))
        self.single = _evaluate(unit, np.float32, lambda *_: None)

    def check(self, unit: accel.Unit, allowed: Mapping[str, Intervals]) -> None:
        """`allowed` holds the exact results of the unit's kernels, for its outputs and state."""
        for name, _ in arrays_at(unit, "output"):
            expect(name in self.double, f"{self.name}.reference gives no `{name}`")
        for name, value in self.double.items():
            if name in allowed:
                with np.errstate(all="ignore"):
                    self._compare(
                        name, as_floats(value), as_floats(self.single[name]), allowed[name]
                    )
            elif name not in unit.ports():
                held: Any = getattr(unit, name, None)
                expect(np.array_equal(held, value), f"{self.name}.{name} is {held}, not {value}")

    def _compare(self, name: str, double: Host, single: Host, allowed: Intervals) -> None:
        expect(
            double.shape == allowed.shape,
            f"{self.name}.{name} has shape {allowed.shape}, but its reference has {double.shape}",
        )
        dtype = iv.dtype_of(allowed)
        if dtype.kind == "f":
            double, single = double.astype(np.float64), single.astype(np.float64)
            largest = np.abs(double).max(initial=1, where=np.isfinite(double))
            tolerance = np.abs(double - single) + _SINGLE * (np.abs(double) + _SINGLE * largest)
            tolerance = np.where(np.isfinite(tolerance), tolerance, 0)
            low, high = (double - tolerance).astype(dtype), (double + tolerance).astype(dtype)
            agrees = (low <= allowed["high"]) & (allowed["low"] <= high)
        else:
            agrees = np.zeros(double.shape, bool)
        for result in (double, single):
            value = result.astype(dtype)
            representable = (value == result) | (dtype.kind == "f")
            agrees = agrees | (iv.contains(allowed, value) & representable)
        if not agrees.all():
            at = first(~agrees)
            raise ConformanceError(
                f"{self.name} differs from its reference: {element(name, at)} is "
                f"{describe(allowed[at])} by its kernels, but {double[at]!s} by `reference`"
            )
