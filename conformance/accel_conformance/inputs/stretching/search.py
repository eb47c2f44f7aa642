"""Checks one dimension at larger and larger sizes, for as long as that is affordable."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import attrs

import accel_sdk as accel
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.long_values import MOST_ELEMENTS
from accel_conformance.inputs.stretching import cost, thresholds
from accel_conformance.inputs.values import Shape
from accel_conformance.oracle.compare import ConformanceError, Score

T = TypeVar("T")


@attrs.frozen
class Effort:
    every: bool
    """Whether to check every size that is affordable, or only the largest."""
    budget: cost.Cost
    """For one size."""


THOROUGH = Effort(True, cost.Cost(40_000, 20_000_000))
BRIEF = Effort(False, cost.Cost(30_000, 1_000_000))
CHEAP = Effort(False, cost.Cost(3_000, 1_000_000))


@attrs.frozen
class Case:
    """A unit or a kernel with all its arrays, at one size."""

    steps: Sequence[Any]
    shapes: dict[str, Shape]
    check: Callable[[Context], object]
    constants: Callable[[], Iterable[int]] = tuple
    """The integers in its host code."""


@attrs.frozen
class Dimension:
    """`at` makes the case of some size on a device, or raises to refuse that size."""

    usual: int
    at: Callable[[int, accel.Device], Case]
    most: float = math.inf
    excused: Callable[[], bool] = lambda: False
    """Asked after a failure: whether it says nothing of size, as small cases fail too."""


def unless_refused(attempt: Callable[[], T], context: Context | None = None) -> T | None:
    """None if making a case raises, which is a unit's way to say that it takes no such size."""
    try:
        return attempt()
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ConformanceError) else error
        if isinstance(cause, accel.CompileError):
            raise
        if context is not None and isinstance(cause, accel.BoundsError):
            context.notes.setdefault("size", f"not checked at every size, as it raises: {cause}")
        return None


def _is_verdict(failure: ConformanceError) -> bool:
    """Other errors are those of a `reference` or of host code that cannot take the size."""
    cause = failure.__cause__
    return cause is None or isinstance(cause, accel.BoundsError | accel.DeviceError)


def _near(
    context: Context, dimension: Dimension, size: int, device: accel.Device
) -> tuple[int, Case] | None:
    """The case of this size, or of the next that may be accepted: some must be even, say."""
    step = max(dimension.usual, 1)
    for each in dict.fromkeys((size, -(-size // step) * step, 1 << (size - 1).bit_length())):
        each = int(min(each, dimension.most))
        if case := unless_refused(lambda: dimension.at(each, device), context):  # noqa: B023
            return each, case
    return None


def _fitting(context: Context, base: Case, dimension: Dimension, sizes: Sequence[int]) -> list[int]:
    """Those of `sizes` whose arrays would fit in memory, to judge by a small step up."""
    usual = max(dimension.usual, 1)
    found = _near(context, dimension, usual + max(usual // 2, 5), accel.device("numpy"))
    if found is None or found[1].shapes == base.shapes:
        return []  # it counts iterations, say, and is no dimension
    probe, case = found

    def elements(name: str, size: int) -> float:
        total = 1.0
        for before, after in zip(base.shapes.get(name, ()), case.shapes[name], strict=False):
            power = math.log(max(after, 1) / max(before, 1), probe / usual) if probe > usual else 0
            total *= after * (size / probe) ** max(math.ceil(power - 0.01), 0)
        return total

    reachable = dict.fromkeys(int(min(size, dimension.most)) for size in sizes)
    return [
        size
        for size in reachable
        if size > dimension.usual and all(elements(n, size) <= MOST_ELEMENTS for n in case.shapes)
    ]


def _affordable(
    context: Context, dimension: Dimension, sizes: Sequence[int], effort: Effort
) -> Iterator[Case]:
    for size in sizes if effort.every else reversed(sizes):
        if found := _near(context, dimension, size, context.device):
            if affordable := cost.of(found[1].steps).within(effort.budget):
                yield found[1]
            if affordable != effort.every:
                return


def check_dimensions(
    context: Context, base: Case, dimensions: Iterable[Dimension], effort: Effort
) -> None:
    """Checks each dimension in turn, while the others stay as they are in `base`."""
    sizes = thresholds.sizes_past({*base.constants(), *thresholds.constants_of(base.steps)})
    for dimension in dimensions:
        fitting = _fitting(context, base, dimension, sizes)
        for case in _affordable(context, dimension, fitting, effort):
            # A long chain of steps may leave much undecided, which must not fail a right unit.
            apart = attrs.evolve(context, score=Score())
            try:
                case.check(apart)
            except ConformanceError as failure:
                if not _is_verdict(failure) or dimension.excused():
                    break
                grown = (f"{n} {s}" for n, s in case.shapes.items() if s != base.shapes.get(n))
                failure.reason += f"\nSmaller sizes passed. This one has {', '.join(grown)}."
                raise
            context.score.share = max(context.score.share, apart.score.share)
