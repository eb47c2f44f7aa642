"""Compares what a device gave with what it may give, and keeps the score."""

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.intervals import Intervals
from accel_conformance.oracle.structs import as_floats

LAST_BITS = 16  # ULP beyond its bounds, up to which a float is only imprecise


class ConformanceError(accel.Error, AssertionError):
    """A check has failed. `reason` says what went wrong, and `script` is a program to show it."""

    def __init__(self, reason: str, script: str = "", index: tuple[int, ...] | None = None) -> None:
        super().__init__(reason)
        self.reason, self.script, self.index = reason, script, index
        self.last_bit = False  # whether every wrong element was only imprecise

    def __str__(self) -> str:
        if not self.script:
            return self.reason
        return f"{self.reason}\n\nTo see it again, run:\n\n{self.script}"


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Names `culprit` at the start of a failure's message."""
    try:
        yield
    except ConformanceError as failure:
        failure.reason = f"{culprit}: {failure.reason}"
        raise


def element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def first(where: Any) -> tuple[int, ...]:
    return tuple(map(int, np.argwhere(where)[0]))


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise ConformanceError(reason)


def expect_same(what: str, name: str, got: NDArray[Any], wanted: NDArray[Any]) -> None:
    expect(got.shape == wanted.shape, f"{what}: {name} has shape {got.shape}, not {wanted.shape}")
    expect(got.dtype == wanted.dtype, f"{what}: {name} is {got.dtype}, not {wanted.dtype}")
    if (wrong := ~iv.same(got, wanted)).any():
        at = first(wrong)
        raise ConformanceError(f"{what}: {element(name, at)} is {got[at]!s}, not {wanted[at]!s}")


def describe(number: Any) -> str:
    low, high = number["low"], number["high"]
    if low == high or low != low:
        return f"exactly {high!s}"
    return (
        f"from {low!s} to {high!s}"
        if low.dtype.kind == "f"
        else f"one of the possible results from {low} to {high}"
    )


@attrs.define
class Score:
    """How many elements were decided or not, and the worst error as a share of that allowed."""

    decided: int = 0
    undecided: int = 0
    share: float = 0.0

    def count(self, allowed: Intervals) -> None:
        undecided = int(iv.is_undecided(allowed).sum())
        self.decided += allowed.size - undecided
        self.undecided += undecided

    def compare(self, what: str, name: str, got: NDArray[Any], allowed: Intervals) -> None:
        got = as_floats(got)
        with np.errstate(all="ignore"):
            wrong = ~iv.contains(allowed, got)
            if got.dtype.kind == "f":
                self.share = max(self.share, _share(got, allowed, wrong))
        self.count(allowed)
        if wrong.any():
            at = first(wrong)
            failure = ConformanceError(
                f"{what}: {element(name, at)} is {got[at]!s}, but must be {describe(allowed[at])} "
                f"({np.count_nonzero(wrong)} of {got.size} {got.dtype} elements wrong)",
                index=at,
            )
            failure.last_bit = got.dtype.kind == "f" and _is_near(got[wrong], allowed[wrong])
            raise failure

    def require_decided(self, what: str) -> None:
        """A check that leaves most of its elements undecided has shown too little to pass."""
        expect(
            self.undecided <= self.decided,
            f"{what} decided too little: {self.undecided:,} of {self.decided + self.undecided:,} "
            "elements could not be judged, since rounding may tip a branch, floor or index either "
            "way. Check it on inputs that lie further from those thresholds",
        )


def _is_near(got: NDArray[Any], allowed: Intervals) -> bool:
    with np.errstate(all="ignore"):
        nearest = np.clip(got, allowed["low"], allowed["high"])
        return bool((np.abs(got - nearest) <= LAST_BITS * iv.ulp(nearest, got.dtype)).all())


def _share(got: NDArray[Any], allowed: Intervals, wrong: Any) -> float:
    wide = allowed["low"] < allowed["high"]
    if not wide.any():
        return 0.0
    precision = iv.wider(got.dtype)
    low, high, value = (x[wide].astype(precision) for x in (allowed["low"], allowed["high"], got))
    error = np.abs(value - (low + high) / 2)
    # The middle need not be a float, so half a step from it is no error at all.
    error -= np.where(wrong[wide], 0, iv.ulp(value, got.dtype) / 2)
    shares = (2 * error / (high - low)).astype(np.float64)
    return float(shares.max(initial=0, where=np.isfinite(shares)))
