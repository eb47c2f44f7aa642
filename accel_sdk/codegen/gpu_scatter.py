"""Atomic updates. A group gathers those of a small array in its local memory, and merges once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.expressions import Library, grouped
from accel_sdk.codegen.gpu_render import GpuRenderer
from accel_sdk.ir.text import tag

# Added to anything, this much gives the same sum whether or not subnormals are flushed.
_LARGE_ENOUGH = "1e-30f"

_RETRY = """\
union { $T value; $U bits; } seen, wanted;
seen.bits = 0;  // a guess: a plain read would race with the others' updates
for (;;) {
    $U expected = seen.bits;
    wanted.value = $combined;
    seen.bits = $swap;
    if (seen.bits == expected) return;
}"""


def _swap(dtype: ir.DType) -> str:
    return f"swap_u{8 * dtype.itemsize}"


def _updates(tree: Any) -> list[ir.Atomic]:
    return [atomic for atomic in ir.find(tree, ir.Atomic) if atomic.array.space != "private"]


def supported(tree: Any, dialect: Dialect) -> bool:
    """Whether the dialect has every atomic that `tree` needs."""
    return all(_swap(atomic.array.dtype) in dialect.atomics for atomic in _updates(tree))


def scattered(tree: Any) -> dict[ir.Array, str | None]:
    """The arrays that `tree` updates atomically, each with its operation if it has no other use."""
    uses: dict[ir.Array, set[str]] = {atomic.array: set() for atomic in _updates(tree)}
    for access in ir.accesses(tree):
        if access.array in uses:
            uses[access.array].add(access.op if isinstance(access, ir.Atomic) else "plain")
    return {array: None if others else op for array, (op, *others) in uses.items()}


@attrs.frozen
class _Copy:
    """A group's own copy of an array, which is in use if `fits`."""

    name: str
    cells: str
    fits: str
    extents: list[str]


class ScatterRenderer(GpuRenderer):
    def __init__(self, library: Library, program: ir.Program, size: int) -> None:
        super().__init__(library, program, size)
        self._copies: dict[ir.Array, _Copy] = {}

    def atomic(self, atomic: ir.Atomic) -> None:
        array, op, dtype = atomic.array, atomic.op, atomic.array.dtype
        if array.space == "private" or not supported(atomic, self.dialect):
            return super().atomic(atomic)  # nobody else is running
        value = self.expr(atomic.value)
        if (copy := self._copies.get(array)) is None:
            return self.line(f"{self._updater(op, dtype)}(&{self.element(atomic)}, {value});")
        value, cell = self.declare("value", value, dtype), "0"
        for axis, index in enumerate(map(self.expr, atomic.index)):
            before = f"{grouped(cell)} * {copy.extents[axis]} + " if axis else ""
            cell = before + grouped(index)
        nearby = self._updater(op, dtype, shared=True)
        self.line(f"if ({copy.fits}) {nearby}(&{copy.name}[{cell}], {value});")
        self.line(f"else {self._updater(op, dtype)}(&{self.element(atomic)}, {value});")

    def _updater(self, op: str, dtype: ir.DType, shared: bool = False) -> str:
        library, atomics = self.library, self.dialect.atomics
        space = self.dialect.shared_memory if shared else self.dialect.memory
        native = atomics.get(f"{op}_{tag(dtype)}")
        body = f"{library.fill(native, dtype, a='target', b='value')};" if native else ""
        if native and dtype == np.float32:
            size = library.apply("absolute", dtype, "value")
            body = f"if ({size} >= {_LARGE_ENOUGH}) {{\n    {body}\n    return;\n}}\n"
        if not native or dtype == np.float32:
            bits = library.fill(f"({space}$U *)target", dtype)
            swap = library.fill(atomics[_swap(dtype)], dtype, a=bits, b="expected", c="wanted.bits")
            combined = library.apply(op, dtype, "seen.value", "value")
            body += library.fill(_RETRY, dtype, swap=swap, combined=combined)
        name, type_ = f"{'local' if shared else 'global'}_{op}_{tag(dtype)}", library.type(dtype)
        return self.function("void", name, f"{space}{type_} *target, {type_} value", body)

    @contextlib.contextmanager
    def gathering(self, work: Any, nbytes: int) -> Iterator[None]:
        """Sends the updates of `work` through up to `nbytes` of group-local memory."""
        ops = {array: op for array, op in scattered(work).items() if op}
        if not ops or self.size == 1 or nbytes < 8 * len(ops):
            yield
            return
        for array, op in ops.items():
            room = nbytes // len(ops) // array.dtype.itemsize if array.shape else 1
            extents = [grouped(self.expr(extent)) for extent in array.shape]
            cells = self.declare(f"{array.name}_cells", " * ".join(extents) or "1")
            fits = self.declare(f"{array.name}_fits", f"{cells} <= {room}", ir.BOOL)
            name = self.share_memory(f"{array.name}_copy", array.dtype, room)
            self._copies[array] = copy = _Copy(name, cells, fits, extents)
            empty = ir.identity(op, array.dtype)
            empty = -empty if op == "add" and array.dtype.kind == "f" else empty  # keeps a -0
            with self._cells(copy) as at:
                self.line(f"{name}[{at}] = {self.library.constant(empty)};")
        self.line(f"{self.dialect.barrier};")
        yield
        self.line(f"{self.dialect.barrier};")
        for array, op in ops.items():
            self._merge(array, op, self._copies.pop(array))

    def _cells(self, copy: _Copy) -> contextlib.AbstractContextManager[str]:
        return self.strided(self.item, f"({copy.fits} ? {copy.cells} : 0)", self.size)

    def _merge(self, array: ir.Array, op: str, copy: _Copy) -> None:
        dtype = array.dtype
        with self._cells(copy) as at:
            value = self.declare("value", f"{copy.name}[{at}]", dtype)
            changed = f"{value} != {grouped(self.library.constant(ir.identity(op, dtype)))}"
            if op == "add" and dtype.kind == "f":
                one = self.library.constant(dtype.type(1))
                changed += f" || {self.library.apply('copysign', dtype, one, value)} > 0"
            with self.braces(f"if ({changed})"):
                indices = self.unravel(at, copy.extents) if array.shape else []
                terms = [f"{grouped(i)} * {self.stride(array, n)}" for n, i in enumerate(indices)]
                target = f"&{self.name(array)}[{' + '.join(terms) or 0}]"
                self.line(f"{self._updater(op, dtype)}({target}, {value});")
