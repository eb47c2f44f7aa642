"""Has an item take several iterations at once, and move their neighbouring elements as one."""

from collections.abc import Sequence
from string import Template
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, address
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu.nodes import INT, PACK_BYTES
from accel_sdk.codegen.nodes import Unroll
from accel_sdk.ir.analysis.effects import certain, declared, escapes, has_loop, is_invariant
from accel_sdk.ir.text import tag

_LOAD = """\
$pack pack;
if ((size_t)from % $bytes == 0) {
    pack = *(${memory}const $pack *)from;
} else {
    #pragma unroll
    for (int n = 0; n < $lanes; n++) pack.at[n] = from[n];
}
#pragma unroll
for (int n = 0; n < $lanes; n++) to[n] = pack.at[n];"""

_STORE = """\
$pack pack;
#pragma unroll
for (int n = 0; n < $lanes; n++) pack.at[n] = from[n];
if ((size_t)to % $bytes == 0) {
    // The mask changes nothing, but without it NVRTC stores the elements one by one.
    *($memory$pack *)((size_t)to & ~(size_t)($bytes - 1)) = pack;
    return;
}
#pragma unroll
for (int n = 0; n < $lanes; n++) to[n] = pack.at[n];"""


@attrs.frozen
class Pack:
    """An element that successive iterations can load or store several of at once."""

    array: ir.Array
    index: tuple[ir.Expr, ...]
    loaded: bool
    stored: bool


def packs(axis: ir.Range, body: ir.Body) -> list[Pack]:
    """Those that every iteration touches, so that a pack reaches nothing that the loop does not."""
    if has_loop(body):
        return []
    varying = {axis.index} | ir.assigned(body) | declared(body)
    accesses, written, overwritten = ir.accesses(body), ir.written(body), certain(body, ir.Store)
    found = []
    for array, index in certain(body, ir.Load, ir.Store):
        if array.space != "argument" or (unit := array.unit_axis) is None:
            continue
        if index[unit] != axis.index or not is_invariant(index[:unit] + index[unit + 1 :], varying):
            continue
        own = [access for access in accesses if access.array == array]
        if array in written and (
            escapes(body) or any(a.index != index or isinstance(a, ir.Atomic) for a in own)
        ):
            continue
        loaded = (array, index) not in overwritten or any(isinstance(a, ir.Load) for a in own)
        found.append(Pack(array, index, loaded, array in written))
    return found


def lanes(found: Sequence[Pack]) -> int:
    """How many iterations an item takes at once."""
    return PACK_BYTES // max((pack.array.dtype.itemsize for pack in found), default=PACK_BYTES)


def several(
    out: Builder, index: ir.Var, first: ir.Var, body: ir.Body, found: Sequence[Pack]
) -> None:
    """Runs `body` for the values of `index` from `first` on, with its packs in registers."""
    count, n, held, stores = lanes(found), out.names.var("n", INT), {}, []
    for pack in found:
        dtype, home = pack.array.dtype, address(pack.array, *ir.replace(pack.index, index, first))
        held[pack.array, pack.index] = own = out.buffer(f"{pack.array.name} pack", dtype, count)
        if pack.loaded:
            out.call(move, ("load", dtype, count), home, address(own, 0))
        if pack.stored:
            stores.append((("store", dtype, count), address(own, 0), home))

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Load | ir.Store) and (own := held.get((node.array, node.index))):
            return attrs.evolve(node, array=own, index=(n,))
        return node

    with out.loop(n, 0, count, hint=Unroll()):
        out.emit(ir.Let(index, add(first, n)), *ir.rewrite(body, rule))
    for options, source, target in stores:
        out.call(move, options, source, target)


def move(verb: str, dtype: ir.DType, count: int, library: Library) -> str:
    """Loads or stores a pack, in one access if its address allows."""
    pack, nbytes, own = f"pack{count}_{tag(dtype)}", count * dtype.itemsize, library.storage(dtype)
    definition = f"typedef struct {library.aligned(nbytes)} {{ {own} at[{count}]; }} {pack};"
    library.verbatim(pack, definition)
    body = Template(_LOAD if verb == "load" else _STORE).substitute(
        pack=pack, lanes=count, bytes=nbytes, memory=library.dialect.memory
    )
    parameters = f"const {own} *from, {library.pointer(dtype)}to"
    if verb == "load":
        parameters = f"{library.pointer(dtype, const=True)}from, {own} *to"
    return library.function("void", f"{verb}{count}_{tag(dtype)}", parameters, body)
