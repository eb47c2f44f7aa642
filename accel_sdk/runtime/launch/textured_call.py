"""Kernel calls on textures, and the rewrite that hands their samples to the hardware.

The hardware only filters. Addressing is done on the coordinates beforehand, so every mode works
on every axis of every device, and no NaN or huge coordinate reaches a texture unit.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import UnsupportedError
from accel_sdk.ir.primitives import apply, cast
from accel_sdk.protocols import Launch, Sampling
from accel_sdk.runtime.launch.call import Call, implemented, overlap_error
from accel_sdk.runtime.launch.step import Step, chain
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.runtime.memory.texture import Texture, image_of, settings_of, with_array

_F32 = np.dtype(np.float32)
_FAR = 2.0**52


def textured(call: Call, textures: Mapping[str, Texture]) -> Step:
    """The step for a call in which `textures` have been replaced by their arrays."""
    written = call.variant.translation.written
    for name in textures:
        for other in written:
            if call.layouts[other].overlaps(call.layouts[name]):
                raise overlap_error(call.name, other, name)
    implementations = call.kernel and call.kernel.implementations.get(call.device.backend)
    if implementations or any(texture.hardware for texture in textures.values()):
        return TexturedCall(call, textures)
    return call


class TexturedCall(Step):
    """A call that needs the textures themselves: for the hardware, or for an implementation."""

    def __init__(self, call: Call, textures: Mapping[str, Texture]) -> None:
        self.name, self.device, self.call, self.textures = call.name, call.device, call, textures
        self.arguments = call.arguments
        hardware = ((name, t.scaled) for name, t in textures.items() if t.hardware)
        self.program, self.bindings = _rewritten(call.program, tuple(hardware))

    @property
    def reads(self) -> Sequence[Layout]:
        return self.call.reads

    @property
    def writes(self) -> Sequence[Layout]:
        return self.call.writes

    @property
    def form(self) -> Hashable:
        return self.call.form, *map(settings_of, self.textures.values())

    def given(self, changes: Mapping[str, Any]) -> Step:
        return TexturedCall(self.call.given(changes), self.textures)

    def _textures(self) -> dict[str, Texture]:
        return {name: with_array(t, self.arguments[name]) for name, t in self.textures.items()}

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        arguments = {**self.arguments, **self._textures()}
        if launch := implemented(self.call.kernel, self.device, arguments):
            return lambda: launch
        programs.append(self.program)
        return self.body

    def body(self) -> Launch:
        refresh: dict[Launch, None] = {}
        handles, textures = {}, self._textures()
        for binding in self.bindings:
            image = image_of(textures[binding.argument], len(binding.sampling.address))
            refresh |= dict.fromkeys(image.refresh)
            storage = Storage(self.device)
            storage.buffer = self.device.driver.texture(image.memory, binding.sampling)
            handles[binding.array.name] = Layout(storage, _F32, (), (), 0)
        call = copy.copy(self.call)
        call.program, call.layouts = self.program, handles | self.call.layouts
        return chain([*refresh, call.body()])


class _Binding(NamedTuple):
    """One way in which the hardware reads an argument."""

    argument: str
    sampling: Sampling
    array: ir.Array


@functools.lru_cache(256)
def _rewritten(
    program: ir.Program, hardware: tuple[tuple[str, bool], ...]
) -> tuple[ir.Program, tuple[_Binding, ...]]:
    """`hardware` names arguments, and says of each whether its image reads as [0, 1]."""
    scaled, bindings = dict(hardware), dict[tuple[str, Sampling], _Binding]()

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.Sample) or (image := node.origin.array).name not in scaled:
            return node
        sampler, dims = node.sampler, len(node.at)
        if sampler.axis:
            raise UnsupportedError(
                f"{program.name}: the hardware texture `{image.name}` has no layers: make a "
                "Texture of one layer, or drop hardware=True"
            )
        repeats = sampler.filter == "linear" and "wrap" in sampler.address
        sampling = Sampling(sampler.filter, ("wrap" if repeats else "clamp",) * dims, repeats)
        shape = (*image.shape[:dims], ir.index(4))
        array = ir.Array(f"{image.name}_texture {len(bindings)}", _F32, shape, space="texture")
        binding = bindings.setdefault((image.name, sampling), _Binding(image.name, sampling, array))
        return _read(node, binding, scaled[image.name])

    body = ir.rewrite(program.body, rule)
    arrays = (*(binding.array for binding in bindings.values()), *program.arrays)
    return attrs.evolve(program, arrays=arrays, body=body), tuple(bindings.values())


def _op(op: str, first: ir.Expr, *rest: ir.Expr | float) -> ir.Expr:
    others = (ir.Const(first.dtype.type(x)) if isinstance(x, int | float) else x for x in rest)
    return apply(op, first, *others)


def _clip(value: ir.Expr, low: float, high: ir.Expr | float) -> ir.Expr:
    return _op("minimum", _op("maximum", value, low), high)


def _read(node: ir.Sample, binding: _Binding, scaled: bool) -> ir.Expr:
    sampler, image, dims = node.sampler, node.origin.array, len(node.at)
    at, covers = [], []
    for x, extent, address in zip(node.at, image.shape, sampler.address, strict=False):
        size = cast(extent, x.dtype)
        x = _op("multiply", x, size) if sampler.normalized else x
        x = _clip(ir.Select(_op("isnan", x), ir.Const(x.dtype.type(0)), x), -_FAR, _FAR)
        x = _op("add", _op("floor", x), 0.5) if sampler.filter == "point" else x
        if address == "border":  # the weight of the taps that lie inside
            depth = _op("add", _op("minimum", x, _op("subtract", size, x)), 0.5)
            covers.append(cast(_clip(depth, 0, 1), node.dtype))
        elif address != "clamp":
            period = _op("multiply", size, 2) if address == "mirror" else size
            x = _op("subtract", x, _op("multiply", period, _op("floor", _op("divide", x, period))))
            x = _op("minimum", x, _op("subtract", period, x)) if address == "mirror" else x
        margin = 0 if address == "wrap" and binding.sampling.normalized else 0.5
        x = _clip(x, margin, _op("subtract", size, margin))
        at.append(cast(_op("divide", x, size) if binding.sampling.normalized else x, _F32))

    def load(channel: int) -> ir.Expr:
        return ir.Load(binding.array, (*at, ir.index(channel)))

    match node.origin.index[dims:]:
        case (ir.Const(number),):
            value = load(min(max(int(number), 0), 3))  # a guard refuses what is out of range
        case (channel,):
            value = load(0)
            for n in (1, 2, 3):
                value = ir.Select(_op("equal", channel, n), load(n), value)
        case _:
            value = load(0)
    value = cast(value, node.dtype)
    if scaled and not sampler.scaled:
        value = _op("multiply", value, 255)
        value = _op("rint", value) if sampler.filter == "point" else value
    elif sampler.scaled and not scaled:
        value = _op("divide", value, float(np.iinfo(image.dtype).max))
    if not covers:
        return value
    cover = functools.reduce(functools.partial(_op, "multiply"), covers)
    mixed = _op("add", node.fill, _op("multiply", cover, _op("subtract", value, node.fill)))
    mixed = ir.Select(_op("equal", cover, 0), node.fill, mixed)
    return ir.Select(_op("equal", cover, 1), value, mixed)
