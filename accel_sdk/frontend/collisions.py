"""Warns of parallel iterations that are sure to touch an element which another one writes.

The proof is an example: the indices that no data decides are worked out for a sample of iterations.
"""

import collections
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.ir.analysis.definitions import Definitions
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.effects import escapes, own_accesses, variables
from accel_sdk.ir.analysis.references import Assumptions, by_array, references_in
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.tree import unknown
from accel_sdk.passes.slicing import backward_slice

_FIRST, _LAST = 17, 2  # iterations of each loop that are tried
_MOST_LANES = 4096


@attrs.frozen(eq=False)
class Suspects:
    """The stores of `body` that may collide, by the first index of their parallel loop."""

    body: ir.Body = ()
    stores: Mapping[ir.Var, list[tuple[ir.Store, Definitions]]] = attrs.Factory(dict)
    found: dict[ir.Site, str] = attrs.Factory(dict)  # each store that collides, and where
    _tried: set[Any] = attrs.Factory(set)
    _shown: set[ir.Site] = attrs.Factory(set)

    def search(self, uniforms: Mapping[str, Any]) -> None:
        """Adds to `found`. Sizes are tried by their magnitude, so that most cost nothing."""
        if not self.stores:
            return
        if (sizes := tuple(min(int(n).bit_length(), 6) for n in uniforms.values())) in self._tried:
            return
        watched = {(axis, s.array) for axis, stores in self.stores.items() for s, _ in stores}
        sample = _Interpreter(watched, uniforms, ir.assigned(self.body))
        with np.errstate(all="ignore"):
            sample.block(self.body, {_LANE: np.zeros(1, np.int64)})
        for (axis, array), traces in sample.traces.items():
            found = _collision(traces, self.stores[axis])
            if found and (site := found[0].site):
                self.found.setdefault(site, f"{array.name}{found[1]}")
        self._tried.add(sizes)

    def warn(self, kernel: str) -> None:
        """Once for each store that has been found."""
        for site in [site for site in self.found if site not in self._shown]:
            message = (
                f"in {kernel}: one iteration of a parallel loop writes `{self.found[site]}` and "
                "another uses it, so the result depends on their order: give each its own "
                "elements, gather with `+=`, `atomic_max` or `atomic_min`, or use `range`"
            )
            warnings.warn_explicit(message, RuntimeWarning, site.file, site.line)
            self._shown.add(site)


def suspects(body: ir.Body, safe: Collection[ir.Site | None], assumptions: Assumptions) -> Suspects:
    """`safe` has the sites of the updates that will count every term."""
    stores = collections.defaultdict(list)
    for loop in ir.find(body, ir.Parallel):
        for uses in by_array(references_in(loop, assumptions)).values():
            own = (use.access for use in uses if use.access.array.space == "argument")
            unsafe = [store for store in own if type(store) is ir.Store and store.site not in safe]
            if unsafe and any_carried(uses, len(loop.axes)):
                known = Definitions(loop)
                for store in unsafe:
                    if not ir.find(known.resolved(store.index), ir.Load):
                        stores[loop.axes[0].index].append((store, known))
    return Suspects(body, dict(stores))


def _repeats(known: Definitions, store: ir.Store) -> bool:
    """Whether its value depends on the iteration only through its index."""
    value = known.resolved(store.value)
    work = known.resolved((*backward_slice(known.loop.body, variables(value)), ir.Yield(value)))
    for part in known.resolved(store.index):
        work = ir.replace(work, part, ir.index(0))
    loaded = {load.array for load in ir.find(work, ir.Load) if load.array.space == "argument"}
    axes = {axis.index for axis in known.loop.axes}
    return axes.isdisjoint(variables(work)) and not loaded & ir.written(known.loop)


_LANE = "lane"
Lanes = dict[Any, NDArray[Any]]  # each known variable's values, in the iterations that get here
Trace = tuple[ir.Access, NDArray[Any]]  # its rows: the iteration, the loop's run, and the index


@attrs.frozen
class _Interpreter:
    """Records the accesses to the `watched` arrays in a sample of iterations."""

    watched: set[tuple[ir.Var, ir.Array]]
    uniforms: Mapping[str, Any]
    changing: set[ir.Var]
    traces: dict[tuple[ir.Var, ir.Array], list[Trace]] = attrs.Factory(dict)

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
            for access in own_accesses(statement):
                self.record(access, lanes)
            try:
                lanes = self.statement(statement, lanes)
            except KeyError:
                if escapes((statement,)):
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
                return _chosen(lanes, np.where(taken, not escapes(then), not escapes(otherwise)))
            case ir.Block(_, body):
                self.block(body, lanes)
            case ir.For(axis, body) if not escapes(body):
                self.block(body, self.iterate((axis,), lanes))
            case ir.Parallel(axes, body) | ir.Reduce(axes=axes, body=body):
                first = axes[0].index
                inner = self.iterate(axes, lanes | {(first, "run"): np.arange(len(lanes[_LANE]))})
                self.block(body, inner | {(first, "iteration"): np.arange(len(inner[_LANE]))})
            case _ if not isinstance(node, ir.Stmt | Fail):
                raise unknown(node)
        return _chosen(lanes, slice(0)) if escapes((node,)) else lanes

    def iterate(self, axes: tuple[ir.Range, ...], lanes: Lanes) -> Lanes:
        for axis in axes:
            start, stop = (self.value(end, lanes)[:, None] for end in (axis.start, axis.stop))
            first = min(max(_MOST_LANES // max(len(start), 1) - _LAST, 2), _FIRST)
            last = np.arange(-_LAST, 0) + np.maximum(stop, start + first + _LAST)
            indices = np.hstack([start + np.arange(first), last])
            parents, which = np.nonzero(indices < stop)
            parents, which = parents[: 4 * _MOST_LANES], which[: 4 * _MOST_LANES]
            lanes = _chosen(lanes, parents) | {axis.index: indices[parents, which]}
        return lanes

    def record(self, access: ir.Access, lanes: Lanes) -> None:
        for axis, array in self.watched:
            if (axis, "run") in lanes and array == access.array:
                try:
                    index = [self.value(part, lanes) for part in access.index]
                except KeyError:
                    return
                rows = np.column_stack([lanes[axis, "iteration"], lanes[axis, "run"], *index])
                self.traces.setdefault((axis, array), []).append((access, rows))


def _chosen(lanes: Lanes, which: Any) -> Lanes:
    return {key: values[which] for key, values in lanes.items()}


def _collision(
    traces: list[Trace], stores: list[tuple[ir.Store, Definitions]]
) -> tuple[ir.Access, list[int]] | None:
    """One of `stores`, and an element of it that another iteration touches."""
    rows = np.concatenate([rows for _, rows in traces])
    owner = np.repeat(np.arange(len(traces)), [len(rows) for _, rows in traces])
    order = np.lexsort(rows.T)
    rows, owner = rows[order], owner[order]
    same = (rows[1:, 1:] == rows[:-1, 1:]).all(1)
    element = np.concatenate([[0], np.cumsum(~same)])[: len(rows)]
    contested = np.isin(element, element[1:][same & (rows[1:, 0] != rows[:-1, 0])])
    for n in np.unique(owner[contested]):
        for store, known in (each for each in stores if each[0] is traces[n][0]):
            hits = contested & (owner == n)
            if _repeats(known, store):  # that does no harm, unless something else is there too
                hits &= np.isin(element, element[owner != n])
            if hits.any():
                return store, rows[hits.argmax(), 2:].tolist()
    return None
