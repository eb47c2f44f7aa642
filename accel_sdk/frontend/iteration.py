"""What a kernel can loop over: ranges, arrays and tuples, and `zip` and the like of those."""

import functools
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.errors import ShapeError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.arrays import elementwise, indexing
from accel_sdk.frontend.arrays.nest import positions
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.composites import ArrayValue, Listed, Position
from accel_sdk.frontend.functions import flatten
from accel_sdk.frontend.limits import MAX_UNROLLED, Refusal
from accel_sdk.frontend.symbolic import Computed, Span, bounds_of, describe, is_literal

_SPECIALISED = 32  # the most iterations that a kernel is compiled for, where it has to know


def iterable(w: Workspace, value: Any) -> Span | tuple[Any, ...]:
    if isinstance(value, ArrayValue) and value.ndim:
        return Span(value.shape[:1], item=functools.partial(_row, w, value))
    if not isinstance(value, Span | tuple):
        raise Refusal(
            f"a kernel can loop over ranges, arrays and tuples, but not {describe(value)}"
        )
    return value


def _row(w: Workspace, array: ArrayValue, index: Any) -> Any:
    return array.read((index,)) if array.ndim == 1 else indexing.view(w, array, [index])


def length(b: Builder, span: Span) -> Any:
    """Of its first axis. It is negative where the range is back to front."""
    if is_literal(span.step) and span.step == 1:
        return span.stops[0] if span.start == 0 else b.apply("subtract", span.stops[0], span.start)
    behind = b.apply("floor_divide", b.apply("subtract", span.start, span.stops[0]), span.step)
    return b.apply("negative", behind)


def item(b: Builder, span: Span, *counters: Any) -> Any:
    """What the loop's target is, so many iterations along each axis."""
    index: Any = Position(counters)
    if not span.packed:
        index = counters[0] if span.step == 1 else b.apply("multiply", counters[0], span.step)
        index = index if span.start == 0 else b.apply("add", span.start, index)
    return span.item(index) if span.item else index


def from_zero(b: Builder, span: Span) -> Span:
    if span.start == 0 and span.step == 1:
        return span
    span = b.hold(span, "bound")
    return Span((length(b, span),), parallel=span.parallel, item=functools.partial(item, b, span))


def open_loop(b: Builder, span: Span, hints: list[str]) -> tuple[tuple[ir.Range, ...], Any]:
    """The axes of a loop, and what gives the value of its target inside it."""
    if span.step != 1:
        span, hints = from_zero(b, span), ["turn"]
    first = b.lower(span.start, ir.INDEX)
    axes = tuple(
        ir.Range(b.var(hint, ir.INDEX), first, b.lower(stop, ir.INDEX), line=b.line)
        for hint, stop in zip(hints or ["once"], span.stops or [1], strict=True)
    )  # the shape of rank 0 has one element
    within = numbers.NATURAL if bounds_of(span.start)[0] >= 0 else numbers.UNBOUNDED
    indices = [Computed(axis.index, numbers.WIDE_INT, bounds=within) for axis in axes]
    return axes, lambda: item(b, attrs.evolve(span, start=0), *indices[: len(span.stops)])


def constant_shape(w: Workspace, span: Span) -> tuple[int, ...] | None:
    """How often it runs along each axis, if that is constant and it could be written out."""
    parts = span.stops, span.start, span.step
    if any(isinstance(part, Computed) for part in flatten(parts)):
        return None
    stops = [length(w.b, span)] if len(span.stops) == 1 else span.stops
    shape = [w.sizes.simplified(stop) for stop in stops]
    is_constant = (
        is_literal(tuple(shape)) and w.sizes.product([max(n, 1) for n in shape]) <= MAX_UNROLLED
    )
    return tuple(max(n, 0) for n in shape) if is_constant else None


def counters(w: Workspace, span: Span, what: str) -> list[tuple[int, ...]]:
    """For each iteration of a loop that has to be written out. A short one is specialised."""
    if len(span.stops) == 1 and not isinstance(count := length(w.b, span), Computed):
        w.sizes.constants([count], _SPECIALISED)
    if (shape := constant_shape(w, span)) is None:
        raise Refusal(
            f"{what} must have a constant length of at most {MAX_UNROLLED}: use an array and a "
            "loop, or annotate the parameter with `Const`"
        )
    return list(positions(shape))


def items(w: Workspace, value: Any, what: str) -> tuple[Any, ...]:
    if isinstance(over := iterable(w, value), tuple):
        return over
    return tuple(item(w.b, over, *at) for at in counters(w, over, what))


def _counted(w: Workspace, value: Any) -> Span | tuple[Any, ...]:
    if isinstance(over := iterable(w, value), tuple):
        return over
    if len(over.stops) != 1:
        raise Refusal(
            "this takes a range with one axis, not `parallel` or `np.ndindex` over several"
        )
    return from_zero(w.b, w.b.hold(over, "bound"))


def zipped(w: Workspace, *iterables: Any, strict: Any = False) -> Span | tuple[Any, ...]:
    b, parts = w.b, [_counted(w, each) for each in iterables]
    spans = [part for part in parts if isinstance(part, Span)]
    first, *others = (part.stops[0] if isinstance(part, Span) else len(part) for part in parts)
    for other in others:
        if strict:
            elementwise.require_equal(w, first, other, "the lengths in a strict `zip` differ")
        if w.sizes.at_most(other, first):
            first = other
        elif not w.sizes.at_most(first, other):
            first = b.apply("minimum", first, other)

    def each(at: Any) -> tuple[Any, ...]:
        return tuple(item(b, x, at) if isinstance(x, Span) else x[at] for x in parts)

    joint = Span((first,), parallel=any(span.parallel for span in spans), item=each)
    return joint if len(spans) == len(parts) else items(w, joint, "what is zipped with a tuple")


def enumerated(w: Workspace, iterable: Any, start: Any = 0) -> Span | tuple[Any, ...]:
    b, over, first = w.b, _counted(w, iterable), w.b.hold(w.b.index(start, "a start"), "start")
    if isinstance(over, tuple):
        return tuple((b.apply("add", n, first), each) for n, each in enumerate(over))
    span = over
    return attrs.evolve(
        span, item=lambda at: (at if first == 0 else b.apply("add", at, first), item(b, span, at))
    )


def backwards(w: Workspace, sequence: Any) -> Span | tuple[Any, ...]:
    if isinstance(over := _counted(w, sequence), tuple):
        return over[::-1]
    span, last = over, w.b.apply("subtract", over.stops[0], 1)
    return attrs.evolve(span, item=lambda at: item(w.b, span, w.b.apply("subtract", last, at)))


def as_tuple(w: Workspace, iterable: Any = ()) -> tuple[Any, ...]:
    return tuple(items(w, iterable, "a tuple"))


def as_list(w: Workspace, iterable: Any = ()) -> tuple[Any, ...]:
    return Listed(items(w, iterable, "a list"))


def unpacked(w: Workspace, value: Any, count: int) -> tuple[Any, ...]:
    """The items of a value that is assigned to `count` targets."""
    if isinstance(value, ArrayValue) and value.ndim:
        found = w.sizes.example(value.shape[0])
        message = (
            f"expected {count} values, but there are {'more or fewer' if found is None else found}"
        )
        elementwise.require_equal(w, value.shape[0], count, message)
        return tuple(_row(w, value, n) for n in range(count))
    if not isinstance(value, tuple | Span):
        raise Refusal(f"cannot unpack {describe(value)}")
    if len(parts := items(w, value, "what is unpacked")) != count:
        raise ShapeError(f"expected {count} values, but there are {len(parts)}")
    return parts


def parallel(w: Workspace, *extents: Any) -> Span:
    """Each axis is an extent or a range."""
    b, parts = w.b, flatten(extents)
    packed = len(extents) != 1 or isinstance(extents[0], tuple)
    if not any(isinstance(part, Span) for part in parts):
        stops = tuple(b.index(part, "an extent of `parallel`") for part in parts)
        return Span(stops, parallel=True, packed=packed)
    spans: list[Any] = [_counted(w, x if isinstance(x, Span) else parallel(w, x)) for x in parts]
    if not packed:
        return Span(spans[0].stops, parallel=True, item=spans[0].item)

    def each(at: tuple[Any, ...]) -> tuple[Any, ...]:
        return Position(item(b, span, n) for span, n in zip(spans, at, strict=True))

    return Span(tuple(span.stops[0] for span in spans), parallel=True, packed=True, item=each)


def indices(w: Workspace, *shape: Any) -> Span:
    """`np.ndindex`."""
    return attrs.evolve(parallel(w, flatten(shape)), parallel=False)
