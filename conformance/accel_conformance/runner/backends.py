"""The whole suite, from a test."""

import warnings
from collections.abc import Sequence
from os import PathLike

import accel_sdk as accel
from accel_conformance.inputs.context import Level
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.runner.suite import TIMEOUT, Suite

_NAMED = 10  # further failures


def check_backend(
    device: accel.Device | str | None = None,
    *,
    level: Level = "quick",
    seed: int = 0,
    select: str | Sequence[str] = (),
    known_failures: str | PathLike[str] | None = None,
    timeout: float = TIMEOUT,
) -> None:
    """Runs what `accel conform` would on one device, whose backend must be an installed plugin.

    `select` keeps the checks whose names contain it. A failure is an `AssertionError` with the
    first failing check's script. A known failure that passes gives a warning, and so does a
    third-party unit that fails on the reference too, where it does not count.
    """
    __tracebackhide__ = True
    patterns = [select] if isinstance(select, str) else select
    suite = Suite(
        level=level, seed=seed, select=patterns, known_failures=known_failures, timeout=timeout
    )
    report = suite.run([device if isinstance(device, str) else accel.device(device).spec])
    for result in report.having("fixed"):
        warnings.warn(f"{result.check} passes, but is listed as a known failure", stacklevel=2)
    for result in report.having("excused"):
        warnings.warn(f"{result.check} failed: {result.explanation}", stacklevel=2)
    if failures := report.having("failed"):
        first, *others = failures
        reason = f"{first.check} failed on {first.device}: {first.explanation}"
        if others:
            names = [result.check for result in others[:_NAMED]] + ["..."] * (len(others) > _NAMED)
            reason += f"\n\n{len(others)} more failed: {', '.join(names)}"
        raise ConformanceError(reason, first.script)
    if report.unchecked:
        raise accel.UnsupportedError(f"nothing was checked: {report.results[0].message}")
