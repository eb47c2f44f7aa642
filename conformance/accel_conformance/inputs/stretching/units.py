"""The dimensions of a unit class, and those of a unit that was made by hand."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import attrs

import accel_sdk as accel
from accel_conformance.inputs import long_values, unit_examples
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.stretching import search, thresholds
from accel_conformance.inputs.stretching.search import Case, Dimension
from accel_conformance.inputs.stretching.templates import Extent, UnitTemplate
from accel_conformance.inputs.unit_examples import StretchedDraw, arrays_at, steps_of
from accel_conformance.oracle.compare import ConformanceError, Score
from accel_conformance.oracle.steps import launches

Verify: TypeAlias = Callable[[Context, accel.Unit], object]

_STARTS = 8  # small examples to try, for one that the class accepts
_CONTROLS = 4  # sets of values for each small size


def _case(unit: accel.Unit, verify: Verify) -> Case:
    arrays = arrays_at(unit, "input", "output", "state", "parameter")
    return Case(
        list(launches(*steps_of(unit))),
        {label: array.shape for label, array in arrays},
        lambda context: verify(context, unit),
        partial(thresholds.constants, unit.steps, {}),
    )


def stretch_class(
    context: Context, cls: type[accel.Unit], form: int, verify: Verify, effort: search.Effort
) -> None:
    """Each size that the class draws, and does not bound to a small one, is a dimension."""

    def at(start: int, number: int | None, size: int, device: accel.Device) -> Case:
        draws.append(draw := StretchedDraw(context, form, start, number, size))
        keywords = unit_examples.keywords_for(cls, draw)
        with context.example(lambda: unit_examples.script(cls, keywords, device)):
            return _case(unit_examples.construct(cls, keywords, draw, device), verify)

    draws: list[StretchedDraw] = []
    for start in range(_STARTS):
        small = partial(at, start, None, 0, accel.device("numpy"))
        if base := search.unless_refused(small):
            dimensions = [
                Dimension(usual, partial(at, start, number), most)
                for number, (usual, most) in draws[-1].stretchable.items()
            ]
            search.check_dimensions(context, base, dimensions, effort)
            break
    for draw in draws:
        draw.tidy()


def stretch_instance(context: Context, unit: accel.Unit, verify: Verify) -> None:
    """Uses up an initialised unit.

    Its values may have a meaning that no port declares: sorted, say, or three for a colour.
    """
    template, base = UnitTemplate(unit), _case(unit, verify)
    data_dependent = long_values.is_data_dependent(base.steps)

    def made(keywords: dict[str, Any], device: accel.Device, rng: Any) -> Case:
        variant = template.cls(**keywords).init(device)
        for label, array in arrays_at(variant, "input"):
            if within := variant.valid_range(label.partition("[")[0]):
                array[...] = long_values.spiked(array.shape, array.dtype, rng, within)
        return _case(variant, verify)

    def at(extent: Extent, size: int, device: accel.Device, seed: int = 0) -> Case:
        rng = context.rng(size, seed)
        *earlier, last = template.variants(extent, size, rng, data_dependent)
        for keywords in earlier:
            with contextlib.suppress(accel.ShapeError):
                return made(keywords, device, rng)
        return made(last, device, rng)

    def fails_when_small(extent: Extent) -> bool:
        for size in sorted({3, 4, extent.length - 1, extent.length} - {0, -1}):
            for seed in range(_CONTROLS):
                try:
                    case = at(extent, size, context.device, seed)
                    case.check(attrs.evolve(context, score=Score()))
                except (ConformanceError, accel.BoundsError):
                    return True
                except Exception:  # it refuses this size, which tells nothing
                    break
        return False

    dimensions = [
        Dimension(each.length, partial(at, each), excused=partial(fails_when_small, each))
        for each in template.extents()
    ]
    search.check_dimensions(context, base, dimensions, search.THOROUGH)
