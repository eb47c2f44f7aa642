"""Finds the likely cause of a failure.

A small probe shows how a device deviates from IEEE 754. A deviation explains a failure if the
check passes once the bounds allow for it.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.scripts import define
from accel_conformance.oracle import float_mode
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import LAST_BITS, ConformanceError
from accel_conformance.oracle.error_bounds import RelaxedInfo
from accel_conformance.runner.results import Cause, Result
from accel_sdk import ir

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_TENTHS = {_SINGLE: 9, _DOUBLE: 3}  # for which n / 10 and n * 0.1 round differently


class _Deviation(NamedTuple):
    cause: Cause
    allowance: Mapping[str, Any]  # fields of `RelaxedInfo`


class _Symptom(NamedTuple):
    """A formula of `a`, `b` and `c`, and the wrong answer that gives a deviation away."""

    formula: str
    operands: tuple[float, ...]
    wrong: float
    evidence: str


def _symptoms(dtype: ir.DType) -> dict[str, list[_Symptom]]:
    eps, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_normal)
    tenth, n = float(dtype.type(0.1)), _TENTHS[dtype]
    fused = "a * b + c is rounded once, as one fused multiply-add, where NumPy rounds twice"
    return {
        "contracts": [_Symptom("a * b + c", (1 + eps, 1 - eps, -1), -(eps**2), fused)],
        "flushes": [
            _Symptom("a * b", (tiny, 0.5), 0, f"a {dtype} result below {tiny:.2g} becomes 0"),
            _Symptom("a * b", (tiny / 2, 4), 0, f"a {dtype} operand below {tiny:.2g} counts as 0"),
        ],
        "fast_math": [
            _Symptom("(a + b) - a", (2 / eps**2, 1), 1, "(a + b) - a is simplified to b"),
            _Symptom("a - a", (np.inf,), 0, "inf - inf is 0"),
            _Symptom("a * 0.0", (np.nan,), 0, "nan * 0 is 0"),
            _Symptom("a + 0.0", (-0.0,), -0.0, "-0.0 + 0.0 keeps its sign"),
            _Symptom("a / 10.0", (n,), n * tenth, "a / 10 is computed as a * 0.1"),
        ],
    }


def _observed(device: accel.Device, dtype: ir.DType) -> dict[str, str]:
    """The evidence for each deviation that the device shows in `dtype`."""
    rows = [(name, each) for name, symptoms in _symptoms(dtype).items() for each in symptoms]
    probe = define(
        "@kernel\ndef probe(x, y):\n    for i in parallel(len(y)):\n"
        + "".join(
            f"        a, b, c = x[i, {n}, 0], x[i, {n}, 1], x[i, {n}, 2]\n"
            f"        y[i, {n}] = {symptom.formula}\n"
            for n, (_, symptom) in enumerate(rows)
        )
    )
    operands = np.array([[(*symptom.operands, 0, 0)[:3] for _, symptom in rows]] * 2, dtype)
    y = device.array(np.full(operands.shape[:2], 7, dtype))
    probe(device.array(operands), y)
    answers = y.numpy()[0]
    float_mode.restore()
    shown = iv.same(answers, np.array([symptom.wrong for _, symptom in rows], dtype))
    return {name: each.evidence for name, each in reversed([*itertools.compress(rows, shown)])}


@functools.cache
def deviations(device: accel.Device) -> list[_Deviation]:
    """Those that the device shows, and does not declare."""
    single: dict[str, str] = {}
    double: dict[str, str] = {}
    with contextlib.suppress(accel.Error), float_mode.watched():
        single = _observed(device, _SINGLE)
        double = _observed(device, _DOUBLE) if device.info.float64 else {}
    seen, found = double | single, []
    if "fast_math" in seen:  # which implies every other deviation
        remedy = (
            "Build kernels without -ffast-math, -Ofast, -cl-fast-relaxed-math or any of their "
            "parts. Fast-math has no error bound, so it cannot be declared, and it may hide other "
            "faults in floats."
        )
        return [_Deviation(Cause("fast-math", seen["fast_math"], remedy), {"fast_math": True})]
    if "contracts" in seen and not device.info.contracts:
        remedy = (
            "Build kernels with -ffp-contract=off or its like, or declare "
            "DeviceInfo(contracts=True) to be held to bounds that allow it."
        )
        cause = Cause("contracted multiply-adds", seen["contracts"], remedy)
        found.append(_Deviation(cause, {"contracts": True}))
    remedy = "Turn off flush-to-zero and denormals-are-zero"
    if "flushes" in double:
        remedy += ". DeviceInfo(flushes_subnormals=True) allows them in float32, never in float64."
        cause = Cause("flushed subnormals", double["flushes"], remedy)
        found.append(_Deviation(cause, {"flushes_subnormals": True, "flushes_float64": True}))
    elif "flushes" in single and not device.info.flushes_subnormals:
        remedy += ", or declare DeviceInfo(flushes_subnormals=True)."
        cause = Cause("flushed subnormals", single["flushes"], remedy)
        found.append(_Deviation(cause, {"flushes_subnormals": True}))
    return found


def _imprecision(checks: Sequence[str]) -> Iterator[_Deviation]:
    """What follows from the last-bit failures of `checks`, of which some are of one primitive."""
    named = [tuple(check.split("/")[1:]) for check in checks if check.startswith("primitives/")]
    if ops := [name for name in named if len(name) == 2 and name[0] in ir.PRIMITIVES]:
        listed = ", ".join(f"{dtype} {op}" for op, dtype in ops)
        remedy = "Fix those first: their own checks, under primitives/, have the smallest cases."
        if {("divide", "float32"), ("sqrt", "float32")} & set(ops):
            remedy += (
                " Or declare DeviceInfo(exact_division=False), which lets float32 division be "
                "off by 2.5 ULP, and sqrt by 3."
            )
        evidence = (
            f"results are up to {LAST_BITS} ULP (units in the last place) over the limit "
            f"in {listed}"
        )
        cause = Cause("imprecise primitives", evidence, remedy)
        yield _Deviation(cause, {"imprecise": frozenset(ops)})


_HOST = Cause(
    "subnormals flushed on the host",
    "once the device's code is loaded or has run, NumPy and Python flush subnormals too",
    "Link without -ffast-math and -Ofast, which turn on flush-to-zero as the library loads. "
    "Code that sets it on purpose must put it back before it returns.",
)


def explained(
    failure: Result, device: accel.Device, earlier: Sequence[str], rerun: Callable[[], object]
) -> Result:
    """`failure` with its causes, or else with an example that no deviation explains.

    `earlier` are the checks that failed by their last bits, and `rerun` runs this one again.
    """
    if failure.message == float_mode.DISTURBED:
        return attrs.evolve(failure, causes=[_HOST])

    def remains(allowed: Sequence[_Deviation]) -> ConformanceError | None:
        declared = device.info
        allowances = {name: value for each in allowed for name, value in each.allowance.items()}
        device.info = RelaxedInfo(**attrs.asdict(declared) | allowances)
        try:
            with float_mode.watched():
                rerun()
        except ConformanceError as error:
            return None if error.reason == float_mode.DISTURBED else error
        finally:
            device.info = declared
        return None

    needed = [*deviations(device), *_imprecision(earlier)]
    if not needed:
        return failure
    if error := remains(needed):
        names = " and ".join(each.cause.name for each in needed)
        message = f"{error.reason}\nIt fails even with bounds that allow for {names}."
        script = error.script or failure.script
        return attrs.evolve(failure, message=message, script=script, last_bit=error.last_bit)
    for deviation in list(needed):
        if (others := [each for each in needed if each is not deviation]) and not remains(others):
            needed = others
    return attrs.evolve(failure, causes=[each.cause for each in needed])
