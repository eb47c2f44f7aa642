"""The dimensions of a kernel's example."""

import functools
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import long_values, values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.stretching import search
from accel_conformance.inputs.stretching.couplings import Coupling, Extents, find_couplings
from accel_conformance.inputs.stretching.search import Case, Dimension
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.races import check_races
from accel_conformance.oracle.steps import programs, written_by
from accel_sdk import ir


class _Resizer:
    def __init__(self, context: Context, example: Example, step: Any) -> None:
        self.context, self.example, self.hosts = context, example, example.hosts
        self.data_dependent, self.written = long_values.is_data_dependent([step]), written_by(step)
        self.outputs = {
            name for name in self.written if step.arguments[name].layout not in step.reads
        }
        self.opaque = not programs(step)
        self.extents = {
            (name, axis): n
            for name, host in self.hosts.items()
            for axis, n in enumerate(host.shape)
        } | {(name, -1): int(n) for name, n in example.leaves.items() if _is_count(n)}

    def _shapes(self, extents: Extents) -> dict[str, values.Shape]:
        return {
            name: tuple(extents[name, axis] for axis in range(host.ndim))
            for name, host in self.hosts.items()
        }

    def _with(self, extents: Extents, arrays: dict[str, Any]) -> Example:
        def counted(name: str, value: Any) -> Any:
            return type(value)(extents[name, -1]) if (name, -1) in extents else value

        return self.example.replaced(arrays).mapped(counted)

    def resized(self, extents: Extents) -> Example:
        rng, arrays = self.context.rng(*map(abs, extents.values())), {}
        for name, shape in self._shapes(extents).items():
            if shape != (host := self.hosts[name]).shape:
                new = long_values.resembling(host, shape, rng, self.data_dependent)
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
            device = self.context.device
            blank = {name: device.empty(shape, self.hosts[name].dtype) for name, shape in shapes}
            step = kernel.apply(kernel.bind, self._with(extents, blank).arguments)
            return sum(not a.site for each in programs(step) for a in ir.accesses(each.body))

        return search.unless_refused(count)

    def at(self, coupling: Coupling, size: int, device: accel.Device) -> Case:
        extents = coupling.at(self.extents, size)
        example = self.resized(extents)
        step, _ = example.bind(self.context.device)  # a texture may tie it to that device
        return Case([step], self._shapes(extents), functools.partial(self._check, extents, example))

    def _check(self, extents: Extents, example: Example, context: Context) -> None:
        try:
            with context.example(lambda: example.script(context.device)):
                check_races(example.bind(context.device)[0])
        except ConformanceError:
            if self.data_dependent or not self._races_with_room(extents):
                return  # the indices that were repeated, or too short a result, may be to blame
            raise
        example.check(context, python=False)

    def _races_with_room(self, extents: Extents) -> bool:
        longest = max(n for (_, axis), n in extents.items() if axis >= 0)
        written = [(name, axis) for name, axis in extents if name in self.written and axis >= 0]
        roomy, device = {**extents, **dict.fromkeys(written, longest)}, self.context.device
        try:
            if bound := search.unless_refused(lambda: self.resized(roomy).bind(device)):
                check_races(bound[0])
        except ConformanceError:
            return True
        return bound is None


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) > 0


def stretch_kernel(context: Context, example: Example, step: Any) -> None:
    """`step` is the example, bound on the context's device."""
    implemented = example.kernel.implementations.get(context.device.backend)
    if not programs(step) and not implemented:
        return  # its body would be compared with itself
    resizer = _Resizer(context, example, step)
    dimensions = [
        Dimension(resizer.extents[coupling.leader], functools.partial(resizer.at, coupling))
        for coupling in find_couplings(resizer.extents, resizer.guards)
    ]
    base = Case([step], {name: host.shape for name, host in example.hosts.items()}, example.check)
    search.check_dimensions(context, base, dimensions, search.THOROUGH)
