"""The steps of a gradient: those of a unit in reverse, each as its vector-Jacobian product.

Each variable has one adjoint, the gradient by its contents, which is viewed as the variable is.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from accel_sdk.lang import kernel
from accel_sdk.runtime.builtin import copy
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.gradients.calls import KernelCall
from accel_sdk.unit.gradients.recompute import Allocate, Values
from accel_sdk.unit.gradients.trace import Trace, Variable, placeholder


@kernel
def fill(array, value):
    array[...] = value


@kernel
def accumulate(term, total):
    total[...] += term


class _Link(NamedTuple):
    """A call that lies between the inputs and the outputs, and its arguments that do."""

    at: int
    wrt: tuple[str, ...]
    of: tuple[str, ...]


class _Regions:
    def __init__(self, variables: Iterable[Variable]) -> None:
        self._layouts = collections.defaultdict[Storage, set[Layout]](set)
        self.add(variable.layout for variable in variables)

    def add(self, layouts: Iterable[Layout]) -> None:
        for layout in layouts:
            if layout.dtype.kind in "fc":  # the kernel's gradient refuses a complex one
                self._layouts[layout.storage].add(layout)

    def among(self, call: KernelCall, names: Iterable[str]) -> tuple[str, ...]:
        layouts = ((name, call.arrays[name]) for name in dict.fromkeys(names))
        return tuple(n for n, own in layouts if any(map(own.overlaps, self._layouts[own.storage])))


def _links(trace: Trace, inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[_Link]:
    """Last first."""
    varied, useful, found, links = _Regions(inputs), _Regions(outputs), [], []
    for at, call in enumerate(trace.calls):
        if wrt := varied.among(call, call.reads + call.writes):
            found.append((at, call, wrt))
            varied.add(call.arrays[name] for name in call.writes)
    for at, call, wrt in reversed(found):
        if of := useful.among(call, call.writes):
            links.append(_Link(at, wrt, of))
            useful.add(call.arrays[name] for name in wrt)
    return links


def _needs(trace: Trace, links: Iterable[_Link]) -> Iterator[tuple[int, str]]:
    """The arguments whose contents are read on the way back, as a trial binding shows."""
    known: dict[tuple[object, ...], list[str]] = {}
    for at, wrt, of in links:
        if (key := (call := trace.calls[at], wrt, of)) not in known:
            arrays, cotangents, gradients = (
                {name: placeholder(call.arrays[name], trace.device) for name in names}
                for names in (call.arrays, of, wrt)
            )
            steps = call.bind_vjp(arrays, cotangents, gradients, dict.fromkeys(wrt, False))
            read = {layout.storage for step in steps for layout in step.reads}
            known[key] = [name for name in call.reads if arrays[name].layout.storage in read]
        yield from ((at, name) for name in known[key])


class _Sweep:
    def __init__(
        self,
        trace: Trace,
        cotangents: Mapping[Variable, Array],
        gradients: Mapping[Variable, Array],
        allocate: Allocate,
    ) -> None:
        self.trace, self.gradients, self.allocate = trace, gradients, allocate
        self.steps: list[Step] = []
        self.adjoints = dict(cotangents)  # one that is absent is zero
        self.borrowed = set(cotangents)  # and so not to be written
        self.spare: dict[Variable, Array] = {}  # each one's last adjoint, for a `repeat` to reuse
        links = _links(trace, gradients, cotangents)
        self.values = Values(trace, _needs(trace, links), allocate, self.steps)
        for link in links:
            self._reverse(link)
        for variable, gradient in gradients.items():
            if variable not in self.adjoints:
                self.steps.append(fill.bind(gradient, 0))
            elif self.adjoints[variable] is not gradient:
                self.steps.append(copy.bind(self.adjoints[variable], gradient))

    def _reverse(self, link: _Link) -> None:
        call = self.trace.calls[link.at]
        cotangents = {name: self._cotangent(call.arrays[name]) for name in link.of}
        gradients, adds, afterwards = dict[str, Array](), dict[str, bool](), []
        for name in link.wrt:
            variable = self.trace.of(layout := call.arrays[name])
            is_whole = layout.nbytes == variable.layout.nbytes
            adds[name] = False
            if any(layout.overlaps(call.arrays[other]) for other in gradients):
                gradients[name] = self.allocate(layout)
                afterwards.append(accumulate.bind(gradients[name], self._writable(layout)))
            elif is_whole and (name in link.of or variable not in self.adjoints):
                gradients[name] = variable.view(layout, self._renewed(variable))
            elif name in link.of:  # the gradient by the old contents replaces that by the new
                gradients[name], cotangents[name] = self._writable(layout), self.allocate(layout)
                self.steps.append(copy.bind(gradients[name], cotangents[name]))
            else:
                gradients[name], adds[name] = self._writable(layout), True
        arrays = {name: self.values.argument(link.at, name) for name in call.arrays}
        self.steps += [*call.bind_vjp(arrays, cotangents, gradients, adds), *afterwards]

    def _cotangent(self, layout: Layout) -> Array:
        adjoint = self.adjoints[variable := self.trace.of(layout)]
        if variable.can_view(layout, adjoint):
            return variable.view(layout, adjoint)
        return self._writable(layout)

    def _writable(self, layout: Layout) -> Array:
        """This part of an adjoint, as it is so far."""
        old = self.adjoints.get(variable := self.trace.of(layout))
        if old is None or variable in self.borrowed:
            new = self._renewed(variable)
            self.steps.append(fill.bind(new, 0) if old is None else copy.bind(old, new))
        return variable.view(layout, self.adjoints[variable])

    def _renewed(self, variable: Variable) -> Array:
        """Gives a variable another array for its adjoint, which is yet to be filled."""
        old, new = self.adjoints.get(variable), self.spare.pop(variable, None)
        if new is None:
            is_result = variable in self.gradients and old is None
            new = self.gradients[variable] if is_result else self.allocate(variable.layout)
        if old is not None and variable not in self.borrowed:
            self.spare[variable] = old
        self.borrowed.discard(variable)
        self.adjoints[variable] = new
        return new


def reversed_steps(
    trace: Trace,
    cotangents: Mapping[Variable, Array],
    gradients: Mapping[Variable, Array],
    allocate: Allocate,
) -> list[Step]:
    """The steps that fill the `gradients` of some variables from the `cotangents` of others."""
    return _Sweep(trace, cotangents, gradients, allocate).steps
