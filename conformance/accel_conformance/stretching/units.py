"""The dimensions of a unit class, and those of a unit that was made by hand."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import attrs

import accel_sdk as accel
from accel_conformance import drawing
from accel_conformance.drawing import StretchedDraw, arrays_at
from accel_conformance.shadow import launches
from accel_conformance.stretching import contents, ladder, thresholds
from accel_conformance.stretching.ladder import Case, Dimension
from accel_conformance.stretching.specimen import Extent, Specimen
from accel_conformance.trial import Trial
from accel_conformance.verdict import ConformanceError, Score

Verify: TypeAlias = Callable[[Trial, accel.Unit], object]

_STARTS = 8  # small examples to try, for one that the class accepts
_CONTROLS = 4  # sets of values for each small size


def _case(unit: accel.Unit, verify: Verify) -> Case:
    given = unit.steps()
    steps = [given] if isinstance(given, accel.Step) else given or ()
    arrays = arrays_at(unit, "input", "output", "state", "parameter")
    return Case(
        [launch for step in steps for launch in launches(step)],
        {label: array.shape for label, array in arrays},
        lambda trial: verify(trial, unit),
        functools.partial(thresholds.constants, unit.steps, {}),
    )


def stretch_class(
    trial: Trial, cls: type[accel.Unit], form: int, verify: Verify, effort: ladder.Effort
) -> None:
    """Each size that the class draws, and does not bound to a small one, is a dimension."""

    def at(start: int, number: int | None, size: int, device: accel.Device) -> Case:
        draws.append(draw := StretchedDraw(trial, form, start, number, size))
        keywords = drawing.keywords_for(cls, draw)
        with trial.example(lambda: drawing.script(cls, keywords, device)):
            return _case(drawing.construct(cls, keywords, draw, device), verify)

    draws: list[StretchedDraw] = []
    for start in range(_STARTS):
        if base := ladder.unless_refused(
            functools.partial(at, start, None, 0, accel.device("numpy"))
        ):
            dimensions = [
                Dimension(usual, functools.partial(at, start, number), most)
                for number, (usual, most) in draws[-1].stretchable.items()
            ]
            ladder.climb(trial, base, dimensions, effort)
            break
    for draw in draws:
        draw.tidy()


class _Instance:
    """Its values may have a meaning that no port declares: sorted, say, or three for a colour."""

    def __init__(self, trial: Trial, specimen: Specimen, verify: Verify, steered: bool) -> None:
        self.trial, self.specimen, self.verify, self.steered = trial, specimen, verify, steered

    def at(self, extent: Extent, size: int, device: accel.Device, seed: int = 0) -> Case:
        rng = self.trial.rng(size, seed)
        *earlier, last = self.specimen.variants(extent, size, rng, self.steered)
        for keywords in earlier:
            with contextlib.suppress(accel.ShapeError):
                return self._made(keywords, device, rng)
        return self._made(last, device, rng)

    def _made(self, keywords: dict[str, Any], device: accel.Device, rng: Any) -> Case:
        unit = self.specimen.cls(**keywords).init(device)
        for label, array in arrays_at(unit, "input"):
            if within := unit.valid_range(label.partition("[")[0]):
                array[...] = contents.spiked(array.shape, array.dtype, rng, within)
        return _case(unit, self.verify)

    def fails_when_small(self, extent: Extent) -> bool:
        for size in sorted({3, 4, extent.length - 1, extent.length} - {0, -1}):
            for seed in range(_CONTROLS):
                try:
                    case = self.at(extent, size, self.trial.device, seed)
                    case.check(attrs.evolve(self.trial, score=Score()))
                except (ConformanceError, accel.BoundsError):
                    return True
                except Exception:  # it refuses this size, which tells nothing
                    break
        return False

    def dimensions(self) -> Iterator[Dimension]:
        for extent in self.specimen.extents():
            excused = functools.partial(self.fails_when_small, extent)
            yield Dimension(extent.length, functools.partial(self.at, extent), excused=excused)


def stretch_instance(trial: Trial, unit: accel.Unit, verify: Verify) -> None:
    """Uses up an initialised unit."""
    specimen, base = Specimen(unit), _case(unit, verify)
    instance = _Instance(trial, specimen, verify, contents.steered_by_data(base.steps))
    ladder.climb(trial, base, list(instance.dimensions()), ladder.THOROUGH)
