"""The dimensions of a unit class, and those of a unit that was made by hand."""

import contextlib
import functools
from collections.abc import Callable, Iterator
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
from accel_conformance.oracle.predict import launches

Verify: TypeAlias = Callable[[Context, accel.Unit], object]

_STARTS = 8  # small examples to try, for one that the class accepts
_CONTROLS = 4  # sets of values for each small size


def _case(unit: accel.Unit, verify: Verify) -> Case:
    arrays = arrays_at(unit, "input", "output", "state", "parameter")
    return Case(
        [launch for step in steps_of(unit) for launch in launches(step)],
        {label: array.shape for label, array in arrays},
        lambda context: verify(context, unit),
        functools.partial(thresholds.constants, unit.steps, {}),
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
        if base := search.unless_refused(
            functools.partial(at, start, None, 0, accel.device("numpy"))
        ):
            dimensions = [
                Dimension(usual, functools.partial(at, start, number), most)
                for number, (usual, most) in draws[-1].stretchable.items()
            ]
            search.check_dimensions(context, base, dimensions, effort)
            break
    for draw in draws:
        draw.tidy()


@attrs.frozen
class _Instance:
    """Its values may have a meaning that no port declares: sorted, say, or three for a colour."""

    context: Context
    template: UnitTemplate
    verify: Verify
    data_dependent: bool

    def at(self, extent: Extent, size: int, device: accel.Device, seed: int = 0) -> Case:
        rng = self.context.rng(size, seed)
        *earlier, last = self.template.variants(extent, size, rng, self.data_dependent)
        for keywords in earlier:
            with contextlib.suppress(accel.ShapeError):
                return self._made(keywords, device, rng)
        return self._made(last, device, rng)

    def _made(self, keywords: dict[str, Any], device: accel.Device, rng: Any) -> Case:
        unit = self.template.cls(**keywords).init(device)
        for label, array in arrays_at(unit, "input"):
            if within := unit.valid_range(label.partition("[")[0]):
                array[...] = long_values.spiked(array.shape, array.dtype, rng, within)
        return _case(unit, self.verify)

    def fails_when_small(self, extent: Extent) -> bool:
        for size in sorted({3, 4, extent.length - 1, extent.length} - {0, -1}):
            for seed in range(_CONTROLS):
                try:
                    case = self.at(extent, size, self.context.device, seed)
                    case.check(attrs.evolve(self.context, score=Score()))
                except (ConformanceError, accel.BoundsError):
                    return True
                except Exception:  # it refuses this size, which tells nothing
                    break
        return False

    def dimensions(self) -> Iterator[Dimension]:
        for extent in self.template.extents():
            excused = functools.partial(self.fails_when_small, extent)
            yield Dimension(extent.length, functools.partial(self.at, extent), excused=excused)


def stretch_instance(context: Context, unit: accel.Unit, verify: Verify) -> None:
    """Uses up an initialised unit."""
    template, base = UnitTemplate(unit), _case(unit, verify)
    instance = _Instance(context, template, verify, long_values.is_data_dependent(base.steps))
    search.check_dimensions(context, base, list(instance.dimensions()), search.THOROUGH)
