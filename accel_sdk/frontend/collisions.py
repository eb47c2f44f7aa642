"""Warns of parallel iterations that are sure to touch an element which another one writes.

The proof is an example: the indices that no data decides are worked out for a sample of iterations.
"""

from __future__ import annotations

import collections
import warnings
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.frontend.ownership import Meanings, Ownership
from accel_sdk.frontend.slicing import may_leave

_FIRST, _LAST = 17, 2  # turns of each loop that are tried
_MOST_LANES = 4096


@attrs.frozen(eq=False)
class Suspects:
    """The stores that may collide, by the first index of their parallel loop."""

    stores: Mapping[ir.Var, list[ir.Store]]
    shown: dict[Any, Any] = attrs.Factory(dict)  # the warnings module's record

    def warn(self, program: ir.Program, uniforms: Mapping[str, Any]) -> None:
        if not self.stores:
            return
        sample = _Sample(self.stores, uniforms, ir.assigned(program.body))
        with np.errstate(all="ignore"):
            sample.block(program.body, {_LANE: np.zeros(1, np.int64)})
        for (axis, array), touches in sample.touches.items():
            if (found := _collision(touches, self.stores[axis])) and (site := found[0].site):
                message = (
                    f"in {program.name}: one iteration of a parallel loop writes "
                    f"`{array.name}{found[1]}` and another uses it, so the result depends on their "
                    "order: give each its own elements, gather terms with `+=`, or use `range`"
                )
                warnings.warn_explicit(
                    message, RuntimeWarning, site.file, site.line, registry=self.shown
                )


def suspects(body: ir.Body, meanings: Meanings) -> Suspects:
    stores = collections.defaultdict(list)
    for loop in ir.find(body, ir.Parallel):
        known, accesses = Ownership(loop, meanings), ir.accesses(loop.body)
        for array in ir.written(loop):
            own = [access for access in accesses if access.array == array]
            if array.space == "argument" and not known.owns(own):
                for store in (access for access in own if isinstance(access, ir.Store)):
                    index, value = known.resolved(store.index), known.resolved(store.value)
                    # Writing the same value twice does no harm.
                    if not ir.find(index, ir.Load) and not known.depends_only_on(value, index):
                        stores[loop.axes[0].index].append(store)
    return Suspects(dict(stores))


_LANE = "lane"
Lanes = dict[Any, NDArray[Any]]  # each known variable's values, in the iterations that get here
Touch = tuple[ir.Access, NDArray[Any]]  # its rows: the iteration, the loop's run, and the index


class _Sample:
    def __init__(
        self,
        stores: Mapping[ir.Var, list[ir.Store]],
        uniforms: Mapping[str, Any],
        changing: set[ir.Var],
    ) -> None:
        self.stores, self.uniforms, self.changing = stores, uniforms, changing
        self.touches: dict[tuple[ir.Var, ir.Array], list[Touch]] = collections.defaultdict(list)

    def value(self, expr: ir.Expr, lanes: Lanes) -> Any:
        """In each lane. Raises KeyError if that depends on data."""
        match expr:
            case ir.Const(value):
                return np.full(len(lanes[_LANE]), value)
            case ir.Uniform(name):
                return np.full(len(lanes[_LANE]), self.uniforms[name])
            case ir.Apply(op, args):
                return ir.PRIMITIVES[op].numpy(*(self.value(arg, lanes) for arg in args))
            case ir.Cast(value, dtype):
                return ir.convert(self.value(value, lanes), dtype)
            case ir.Select():
                return np.where(*(self.value(part, lanes) for part in ir.children(expr)))  # type: ignore[arg-type]
        return lanes[expr]

    def block(self, body: ir.Body, lanes: Lanes) -> None:
        for statement in body:
            own = [statement] if isinstance(statement, ir.Store | ir.Atomic) else []
            for access in (*ir.find(ir.operands(statement), ir.Load), *own):
                self.record(access, lanes)
            try:
                lanes = self.statement(statement, lanes)
            except KeyError:
                if may_leave(statement):
                    return
            if not len(lanes[_LANE]):
                return

    def statement(self, node: ir.Stmt, lanes: Lanes) -> Lanes:
        """The lanes that are sure to go on after it."""
        match node:
            case ir.Let(var, value) if var not in self.changing:
                return lanes | {var: self.value(value, lanes)}
            case ir.If(condition, then, otherwise):
                taken = self.value(condition, lanes)
                self.block(then, _chosen(lanes, taken))
                self.block(otherwise, _chosen(lanes, ~taken))
                return _chosen(
                    lanes, np.where(taken, not may_leave(then), not may_leave(otherwise))
                )
            case ir.Block(_, body):
                self.block(body, lanes)
            case ir.For(axis, body) if not may_leave(body):
                self.block(body, self.spread((axis,), lanes))
            case ir.Parallel(axes, body) | ir.Reduce(axes=axes, body=body):
                first = axes[0].index
                inner = self.spread(axes, lanes | {(first, "run"): np.arange(len(lanes[_LANE]))})
                self.block(body, inner | {(first, "iteration"): np.arange(len(inner[_LANE]))})
        return _chosen(lanes, slice(0)) if may_leave(node) else lanes

    def spread(self, axes: tuple[ir.Range, ...], lanes: Lanes) -> Lanes:
        for axis in axes:
            start, stop = (self.value(end, lanes)[:, None] for end in (axis.start, axis.stop))
            first = min(max(_MOST_LANES // max(len(start), 1) - _LAST, 2), _FIRST)
            last = np.arange(-_LAST, 0) + np.maximum(stop, start + first + _LAST)
            turns = np.hstack([start + np.arange(first), last])
            parents, which = np.nonzero(turns < stop)
            parents, which = parents[: 4 * _MOST_LANES], which[: 4 * _MOST_LANES]
            lanes = _chosen(lanes, parents) | {axis.index: turns[parents, which]}
        return lanes

    def record(self, access: ir.Access, lanes: Lanes) -> None:
        for axis, stores in self.stores.items():
            if (axis, "run") in lanes and any(store.array == access.array for store in stores):
                try:
                    index = [self.value(part, lanes) for part in access.index]
                except KeyError:
                    return
                rows = np.column_stack([lanes[axis, "iteration"], lanes[axis, "run"], *index])
                self.touches[axis, access.array].append((access, rows))


def _chosen(lanes: Lanes, which: Any) -> Lanes:
    return {key: values[which] for key, values in lanes.items()}


def _collision(touches: list[Touch], stores: list[ir.Store]) -> tuple[ir.Access, list[int]] | None:
    """One of `stores`, and an element of it that another iteration touches."""
    rows = np.concatenate([rows for _, rows in touches])
    owner = np.repeat(np.arange(len(touches)), [len(rows) for _, rows in touches])
    order = np.lexsort(rows.T)
    rows, owner = rows[order], owner[order]
    same = (rows[1:, 1:] == rows[:-1, 1:]).all(1)
    element = np.concatenate([[0], np.cumsum(~same)])[: len(rows)]
    contested = np.isin(element, element[1:][same & (rows[1:, 0] != rows[:-1, 0])])
    for n, (access, _) in enumerate(touches):
        if any(access is store for store in stores) and (hits := contested & (owner == n)).any():
            return access, rows[hits.argmax(), 2:].tolist()
    return None
