"""The dimensions of a kernel's example."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance import values
from accel_conformance.races import check_races
from accel_conformance.shadow import written_by
from accel_conformance.stretching import contents, ladder
from accel_conformance.stretching.ladder import Case, Dimension
from accel_conformance.stretching.ties import Extents, Tie, ties
from accel_conformance.trial import Trial
from accel_conformance.verdict import ConformanceError
from accel_sdk import ir

if TYPE_CHECKING:
    from accel_conformance.kernels import Example


class _Stretcher:
    def __init__(self, trial: Trial, example: Example, step: Any) -> None:
        self.trial, self.example, self.hosts = trial, example, example.hosts
        self.steered, self.written = contents.steered_by_data([step]), written_by(step)
        self.outputs = {name for name in self.written if step.layouts[name] not in step.reads}
        self.opaque = not hasattr(step, "program")
        self.extents = {
            (name, axis): n
            for name, host in self.hosts.items()
            for axis, n in enumerate(host.shape)
        } | {(name, -1): int(n) for name, n in example.arguments.items() if _is_count(n)}

    def _shapes(self, extents: Extents) -> dict[str, ladder.Shape]:
        return {
            name: tuple(extents[name, axis] for axis in range(host.ndim))
            for name, host in self.hosts.items()
        }

    def _with(self, extents: Extents, arrays: dict[str, Any]) -> Example:
        arguments = self.example.replaced(arrays).arguments
        counts = {name: type(arguments[name])(n) for (name, axis), n in extents.items() if axis < 0}
        return attrs.evolve(self.example, arguments={**arguments, **counts})

    def resized(self, extents: Extents) -> Example:
        rng, arrays = self.trial.rng(*map(abs, extents.values())), {}
        for name, shape in self._shapes(extents).items():
            if shape != (host := self.hosts[name]).shape:
                new = contents.resembling(host, shape, rng, self.steered)
                new = values.poison(shape, host.dtype) if name in self.outputs else new
                arrays[name] = values.arranged(new, values.layout_of(host))
        return self._with(extents, arrays)

    def guards(self, extents: Extents) -> int | None:
        """How many guards the kernel needs for these extents, or None if it refuses them."""
        kernel, shapes = self.example.kernel, self._shapes(extents).items()

        def count() -> int:
            if self.opaque:  # only running it tells
                copies = {name: host.copy() for name, host in self.resized(extents).hosts.items()}
                with np.errstate(all="ignore"):
                    kernel.apply(kernel.python, self._with(extents, copies).arguments)
                return 0
            blank = {n: self.trial.device.empty(shape, self.hosts[n].dtype) for n, shape in shapes}
            step = kernel.apply(kernel.bind, self._with(extents, blank).arguments)
            return sum(not access.site for access in ir.accesses(step.program.body))

        return ladder.unless_refused(count)

    def at(self, tie: Tie, size: int, device: accel.Device) -> Case:
        extents = tie.at(self.extents, size)
        example = self.resized(extents)
        step, _ = example.bind(self.trial.device)  # a texture may tie it to that device
        return Case([step], self._shapes(extents), functools.partial(self._check, extents, example))

    def _check(self, extents: Extents, example: Example, trial: Trial) -> None:
        try:
            with trial.example(lambda: example.script(trial.device)):
                check_races(example.bind(trial.device)[0])
        except ConformanceError:
            if self.steered or not self._races_with_room(extents):
                return  # the indices that were repeated, or too short a result, may be to blame
            raise
        example.check(trial, python=False)

    def _races_with_room(self, extents: Extents) -> bool:
        longest = max(n for (_, axis), n in extents.items() if axis >= 0)
        roomy = {
            a: longest if a[0] in self.written and a[1] >= 0 else n for a, n in extents.items()
        }
        try:
            if bound := ladder.unless_refused(lambda: self.resized(roomy).bind(self.trial.device)):
                check_races(bound[0])
        except ConformanceError:
            return True
        return bound is None


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) > 0


def stretch_kernel(trial: Trial, example: Example, step: Any) -> None:
    """`step` is the example, bound on the trial's device."""
    if not hasattr(step, "program") and not example.kernel.implementations.get(
        trial.device.backend
    ):
        return  # its body would be compared with itself
    stretcher = _Stretcher(trial, example, step)
    dimensions = [
        Dimension(stretcher.extents[tie.leader], functools.partial(stretcher.at, tie))
        for tie in ties(stretcher.extents, stretcher.guards)
    ]
    base = Case([step], {name: host.shape for name, host in example.hosts.items()}, example.check)
    ladder.climb(trial, base, dimensions, ladder.THOROUGH)
