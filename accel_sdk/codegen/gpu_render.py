"""Loops that a GPU's items share, neighbours taking neighbouring iterations."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Callable, Iterator, Sequence
from string import Template

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import gpu_access
from accel_sdk.codegen.expressions import Library, grouped
from accel_sdk.codegen.gpu_access import Element, Pack
from accel_sdk.codegen.render import Parameters, Renderer
from accel_sdk.ir.text import tag

_QUOTIENT = """\
// A GPU takes some hundred instructions to divide in 64 bits.
if (a < b) return 0;
return a >> 32 ? a / b : ($T)(($u32)a / ($u32)b);"""

_LOAD = """\
if ((size_t)from % $bytes == 0) return *(${memory}const $pack *)from;
$pack pack;
#pragma unroll
for (int n = 0; n < $lanes; n++) pack.at[n] = from[n];
return pack;"""

_STORE = """\
if ((size_t)to % $bytes == 0) {
    // The mask changes nothing, but without it NVRTC stores the elements one by one.
    *($memory$pack *)((size_t)to & ~(size_t)($bytes - 1)) = pack;
    return;
}
#pragma unroll
for (int n = 0; n < $lanes; n++) to[n] = pack.at[n];"""


@attrs.frozen
class Entry:
    """An entry point, and the size of its groups."""

    name: str
    size: int
    arguments: Callable[..., list[object]]


class GpuRenderer(Renderer):
    """Writes an entry point for groups of `size`. Nested loops run on the item that meets them."""

    def __init__(self, library: Library, program: ir.Program, size: int) -> None:
        super().__init__(library, program)
        self.size = size
        self.item, self.group, self.scratch = map(self.names.fresh, ("item", "group", "scratch"))
        self._packed: dict[Element, str] = {}
        self.line(f"int {self.item} = {self.dialect.item};")
        self.line(f"{self.long} {self.group} = {self.dialect.group};")

    def finish(self, name: str) -> tuple[str, Entry]:
        scratch = Parameters.of((self.pointer(np.dtype(np.uint8)), self.scratch))
        text, signature = self.entry(name, self.size, scratch)
        return text, Entry(name, self.size, signature.arguments)

    def carve(self, name: str, dtype: ir.DType, offset: int) -> None:
        """Declares a pointer into scratch memory."""
        pointer = self.pointer(dtype)
        self.line(f"{pointer}{name} = ({pointer})({self.scratch} + {offset});")

    def share_memory(self, hint: str, dtype: ir.DType, *shape: int) -> str:
        name, aligned = self.names.fresh(hint), self.aligned(gpu_access.PACK_BYTES)
        extents = "".join(f"[{extent}]" for extent in shape)
        type_ = self.library.storage(dtype)
        self.declarations.append(f"{self.dialect.shared}{type_} {name}{extents} {aligned};")
        return name

    def aligned(self, nbytes: int) -> str:
        return Template(self.dialect.aligned).substitute(bytes=nbytes)

    def function(self, result: str, name: str, parameters: str, body: str) -> str:
        text = textwrap.indent(body.strip(), "    ")
        head = f"{self.dialect.function} {result} {name}({parameters})"
        self.library.verbatim(name, f"{head} {{\n{text}\n}}")
        return name

    def least(self, a: object, b: object) -> str:
        return self.library.apply("minimum", ir.INDEX, str(a), str(b))

    def quotient(self, a: str, b: str) -> str:
        return (
            f"{self.library.define('quotient_i64', ir.INDEX, [ir.INDEX] * 2, _QUOTIENT)}({a}, {b})"
        )

    @contextlib.contextmanager
    def unrolled(self, hint: str, count: int) -> Iterator[str]:
        name = self.names.fresh(hint)
        self.line("#pragma unroll")
        with self.braces(f"for (int {name} = 0; {name} < {count}; {name}++)"):
            yield name

    @contextlib.contextmanager
    def strided(self, first: str, stop: str, step: object) -> Iterator[str]:
        at = self.names.fresh("at")
        self.line("#pragma unroll 1")  # most turn once or twice, and unrolling takes registers
        with self.braces(f"for ({self.long} {at} = {first}; {at} < {stop}; {at} += {step})"):
            yield at

    def element(self, access: ir.Access) -> str:
        return self._packed.get((access.array, access.index)) or super().element(access)

    def extents(self, axes: Sequence[ir.Range]) -> tuple[list[str], list[str]]:
        """Declares where each axis starts, and how many iterations it has."""
        starts, extents = [], []
        for axis in axes:
            start, stop = self.once(axis.start, "start"), self.once(axis.stop, "stop")
            extent = f"{stop} > {start} ? {stop}{f' - {start}' * (start != '0')} : 0"
            starts.append(start)
            extents.append(self.declare(f"{axis.index.name}_count", extent))
        return starts, extents

    def total(self, hint: str, extents: Sequence[str]) -> str:
        return self.declare(hint, " * ".join(extents)) if len(extents) > 1 else extents[0]

    def unravel(self, at: str, extents: Sequence[str]) -> list[str]:
        """The indices of iteration `at` of a nest of loops."""
        indices = []
        for extent in reversed(extents[1:]):
            outer = self.declare("outer", self.quotient(at, extent))
            indices.append(f"{at} - {outer} * {extent}")
            at = outer
        return [at, *reversed(indices)]

    def locate(
        self, axes: Sequence[ir.Range], at: str, extents: Sequence[str], starts: Sequence[str] = ()
    ) -> None:
        """Declares the indices of `axes` at iteration `at`."""
        for n, index in enumerate(self.unravel(at, extents)):
            start = f"{starts[n]} + " if starts and starts[n] != "0" else ""
            self.line(f"{self.long} {self.name(axes[n].index)} = {start}{index};")

    def share(self, loop: ir.Parallel | ir.Reduce, me: str, step: object) -> None:
        """Runs this item's part of `loop`, where `step` items share it and this one is `me`.

        Which item takes which iteration depends on shapes and strides, and never on addresses.
        """
        axes = gpu_access.coalesced(loop)
        starts, extents = self.extents(axes)
        count, first = self.total("count", extents), me
        if (arrays := gpu_access.flat_arrays(axes, loop.body)) is not None:
            tests = [
                f"{self.stride(array, axis)} == {' * '.join(extents[axis + 1 :]) or 1}"
                for array in arrays
                for axis in range(len(axes))
            ]
            dense = " && ".join(test for test in tests if test != "1 == 1") or "true"
            self.line(f"if ({dense}) {extents[-1]} = {count};  // all dense, so one long row")
        if self.dialect.packs and (packs := gpu_access.packs(axes[-1], loop.body)):
            lanes = gpu_access.lanes(packs)
            whole = f"{count} - {count} % {lanes}"
            if len(axes) > 1:  # a pack must not run over the end of a row
                whole = f"{extents[-1]} == {count} || {extents[-1]} % {lanes} == 0 ? {whole} : 0"
            packed = self.declare("packed", whole)
            with self.strided(f"{me} * {lanes}", packed, f"{step} * {lanes}") as at:
                self.locate(axes, at, extents, starts)
                self._several(axes[-1], loop.body, packs, lanes)
            first = f"{packed} + {me}"
        with self.strided(first, count, step) as at:
            self.locate(axes, at, extents, starts)
            self.block(loop.body)

    def _several(self, axis: ir.Range, body: ir.Body, packs: Sequence[Pack], lanes: int) -> None:
        index, stores, names = self.name(axis.index), [], []
        for pack in packs:
            array, dtype = pack.element.array, pack.element.dtype
            type_, address = self._pack_type(dtype, lanes), f"&{self.element(pack.element)}"
            names.append(name := self.names.fresh(f"{array.name}_pack"))
            if pack.loaded:
                self.line(f"{type_} {name} = {self._mover('load', dtype, lanes)}({address});")
            else:
                self.line(f"{type_} {name};")
            if pack.stored:
                stores.append(f"{self._mover('store', dtype, lanes)}({address}, {name});")
        first = self.declare(f"{axis.index.name}_first", index)
        with self.unrolled("n", lanes) as n:
            self.line(f"{self.long} {index} = {first} + {n};")
            for pack, name in zip(packs, names, strict=True):
                self._packed[pack.element.array, pack.element.index] = f"{name}.at[{n}]"
            self.block(body)
            self._packed.clear()
        for store in stores:
            self.line(store)

    def _pack_type(self, dtype: ir.DType, lanes: int) -> str:
        name, aligned = f"pack{lanes}_{tag(dtype)}", self.aligned(lanes * dtype.itemsize)
        members = f"{self.library.storage(dtype)} at[{lanes}];"
        self.library.verbatim(name, f"typedef struct {aligned} {{ {members} }} {name};")
        return name

    def _mover(self, verb: str, dtype: ir.DType, lanes: int) -> str:
        """A function that moves a pack, in one access if the address allows."""
        name, pack = f"{verb}{lanes}_{tag(dtype)}", self._pack_type(dtype, lanes)
        body = Template(_LOAD if verb == "load" else _STORE).substitute(
            pack=pack, lanes=lanes, bytes=lanes * dtype.itemsize, memory=self.dialect.memory
        )
        if verb == "load":
            return self.function(pack, name, f"{self.pointer(dtype, const=True)}from", body)
        return self.function("void", name, f"{self.pointer(dtype)}to, {pack} pack", body)

    def everyone(self, groups: ir.Uniform) -> tuple[str, str]:
        """This item's number among those of all groups, and how many there are."""
        me = self.declare("me", f"{self.group} * {self.size} + {self.item}")
        return me, self.declare("items", f"{grouped(self.name(groups))} * {self.size}")
