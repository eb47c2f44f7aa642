"""Runs an example and its gradient as functions of named floats, which differences can take."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.oracle.compare import expect, expect_same
from accel_conformance.oracle.differences import Differences, Named
from accel_conformance.oracle.steps import programs, written_by
from accel_conformance.oracle.structs import returned
from accel_sdk import ir

# One kernel serves every size, as it would for a user.
cached_vjp = functools.lru_cache(16)(accel.vjp)


def floats_in(named: Mapping[str, Any]) -> dict[str, values.Host]:
    """The real arrays and numbers among these, on the host, by names such as `world.dt`."""
    found = {part: x for name, each in named.items() for part, x in returned(each, name).items()}
    return {name: each for name, each in found.items() if each.dtype.kind == "f"}


def moved(example: Example, point: Named) -> Example:
    """With these floats in place of its own."""

    def new(name: str, old: Any) -> Any:
        if name not in point:
            return old
        if isinstance(old, np.ndarray):
            return values.arranged(np.array(point[name]), values.layout_of(old))
        return float(point[name]) if type(old) is float else point[name][()]

    return example.mapped(new)


def outputs_of(example: Example, device: accel.Device) -> Named:
    """The floats that it writes to, and those that it returns."""
    step, padded = example.bind(device)
    step()
    written = {name: padded[name].array.numpy() for name in written_by(step) if name in padded}
    return floats_in(written | {"result": step.result})


def precision_of(example: Example, device: accel.Device) -> ir.DType:
    """The narrowest float that it computes with."""
    step, _ = example.bind(device)
    nodes = (node for program in programs(step) for node in ir.walk(program.body))
    dtypes = {node.dtype for node in nodes if isinstance(node, ir.Expr)}
    dtypes |= {each.dtype for each in floats_in(example.arguments).values()}
    return min((each for each in dtypes if each.kind == "f"), key=lambda each: each.itemsize)


def differences_of(example: Example, wrt: Iterable[str]) -> Differences:
    """Of the kernel itself on `numpy`, and in float64 if it takes that."""
    device, floats = accel.device("numpy"), floats_in(example.arguments)
    try:
        wide = moved(example, {name: each.astype(np.float64) for name, each in floats.items()})
        precision = precision_of(wide, device)
    except accel.Error:
        wide, precision = example, precision_of(example, device)

    def run(point: Named) -> Named:
        try:
            return {**point, **outputs_of(moved(wide, point), device)}
        except (IndexError, AssertionError):
            return {}

    point = {name: floats_in(wide.arguments)[name] for name in wrt}
    return Differences(run, point, {**point, **outputs_of(wide, device)}, precision)


@attrs.frozen
class Vjp:
    """`accel.vjp` of an example, as a function from cotangents to gradients, by name."""

    primal: Example
    wrt: tuple[str, ...]
    kernel: accel.Kernel
    device: accel.Device

    @classmethod
    def of(
        cls, primal: Example, wrt: Iterable[str], outputs: Iterable[str], device: accel.Device
    ) -> Self:
        """`outputs` are either all of its results, or arrays that it writes to."""
        wrt, of = tuple(wrt), tuple(name for name in outputs if name in primal.leaves)
        return cls(primal, wrt, cached_vjp(primal.kernel, wrt, of or None), device)

    def example(self, cotangents: Named) -> Example:
        names = [*self.kernel.signature.parameters][len(self.primal.kernel.signature.parameters) :]
        given = [
            x if name in self.primal.leaves or x.ndim else x[()] for name, x in cotangents.items()
        ]
        added = dict(zip(names, given, strict=True))
        return Example(self.kernel, {**self.primal.arguments, **added})

    def __call__(self, cotangents: Named) -> Named:
        """Launches it twice, as nothing may be left over from the first time."""
        example, name = self.example(cotangents), self.kernel.name
        step, padded = example.bind(self.device)
        step()
        step()
        for label, host in example.hosts.items():
            after = padded[label].checked(name, label)
            expect_same(f"{name} changed its argument", label, after, host)
        gradients = dict(zip(self.wrt, returned(step.result).values(), strict=True))
        for label, host in self.primal.hosts.items():
            dtype = gradients.get(label, host).dtype
            expect(dtype == host.dtype, f"{name}: d{label} is {dtype}, not {host.dtype}")
        return gradients
