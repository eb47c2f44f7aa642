"""Makes every term count where parallel iterations add to one variable or one element.

The translator writes `s += v` as an `Assign` to a variable from outside the loop, and `a[j] += v`
as a `Store` with the site of its own `Load`. Here they become reductions, atomics or serial loops.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.ir.analysis.definitions import Definitions
from accel_sdk.ir.analysis.dependence import any_carried, dependence, is_carried
from accel_sdk.ir.analysis.effects import declared, escapes, variables, yields
from accel_sdk.ir.analysis.references import Assumptions, Reference, by_array, references_in
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes import accumulators, slicing
from accel_sdk.passes.loops import hoist_bounds, nest
from accel_sdk.passes.names import Names
from accel_sdk.passes.remarks import remark

_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SERIAL = "not parallel: its updates of a shared variable or element need an order"


class _Update(NamedTuple):
    """`store` combines its element with something. `term` is what it adds, if that is all."""

    store: ir.Store
    term: ir.Expr | None
    is_total: bool = False  # its index never changes, and only updates at that index reach it


def _cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    if value.dtype == dtype:
        return value
    if isinstance(value, ir.Const):
        return ir.Const(numbers.convert(value.value, dtype))
    return ir.Cast(value, dtype)


def _sites(body: ir.Body) -> set[ir.Site | None]:
    return {access.site for access in ir.accesses(body)}


def _uncast(value: ir.Expr) -> ir.Expr:
    return _uncast(value.value) if isinstance(value, ir.Cast) else value


def update_of(store: ir.Store) -> _Update | None:
    match _uncast(store.value):
        case ir.Apply(op, (old, term)) if op in ("add", "subtract", *_BITWISE):
            if not (isinstance(load := _uncast(old), ir.Load) and load.site == store.site):
                return None
        case _:
            return None
    kinds = {term.dtype.kind, store.array.dtype.kind}
    if op == "bitwise_or" and kinds == {"b"}:
        op = "add"
    # An integer that takes floats is truncated at each step, so its terms cannot be reordered.
    if op in _BITWISE or (len(kinds) > 1 and kinds != {"i", "u"}):
        return _Update(store, None)
    return _Update(store, term if op == "add" else apply("negative", term))


def term_of(value: ir.Expr, var: ir.Var, op: str) -> ir.Expr | None:
    """What `value` combines `var` with, if `op` is all that it does to it."""
    if not isinstance(value, ir.Apply) or len(value.args) != 2:
        return None
    left, right = value.args
    if value.op == op and var in variables(right):
        left, right = right, left
    elif value.op != op and (op, value.op) != ("add", "subtract"):
        return None
    if left == var:
        return right if value.op == op else apply("negative", right)
    inner = term_of(left, var, op)
    return inner and apply(value.op, inner, right)


def _is_other_use(known: Definitions, index: Any, access: ir.Access) -> bool:
    """Whether an access shows that the author takes `index` for unshared."""
    at = known.resolved(access.index)
    if not isinstance(access, ir.Load):
        return isinstance(access, ir.Store) and at == index
    serial = [inner.axis.index for inner in ir.find(known.loop, ir.For)]
    return not any(  # as with `a[j, 0] += a[j, -1]`, which are apart in all but the least shapes
        read != own and known.depends_only_on(read) and known.depends_only_on(own, serial)
        for own, read in zip(index, at, strict=True)
    )


def _varies_with_loops(reference: Reference, depth: int) -> bool:
    """Whether its index is affine, and changes with each of the outer `depth` loops."""
    forms = [reference.subscripts.get(axis) for axis in range(len(reference.access.index))]
    atoms = {atom for form in forms if form for atom in form.atoms}
    return all(forms) and all(level.counter in atoms for level in reference.levels[:depth])


def _shared(
    uses: list[Reference], updates: Mapping[ir.Site | None, _Update], known: Definitions
) -> Iterator[_Update]:
    """The shared updates among the uses of one array."""
    depth = len(known.loop.axes)
    indices = {use: known.resolved(use.access.index) for use in uses}
    plain = [use for use in uses if use.access.site not in updates]
    writers = [u for u in uses if u.access.site in updates or isinstance(u.access, ir.Atomic)]
    distinct = {(indices[use], use.levels): use for use in uses}.values()
    for own in (use for use in uses if use.writes and use.access.site in updates):
        (store, term, _), index = updates[own.access.site], indices[own]
        others = [use.access for use in _meeting(own, plain)]
        if any(_is_other_use(known, index, other) for other in others):
            continue
        # A serial loop is too dear for what is most likely unique, and else draws a warning.
        if term is None and _varies_with_loops(own, depth):
            continue
        is_carried_itself = any(is_carried(own, use, depth) for use in writers)
        if is_carried_itself or any_carried(_meeting(own, writers), depth):
            is_fixed = term is not None and not others and known.depends_only_on(index)
            is_total = is_fixed and all(indices[use] == index for use in _meeting(own, distinct))
            yield _Update(store, term, is_total)


def _meeting(own: Reference, uses: Iterable[Reference]) -> Iterator[Reference]:
    return (use for use in uses if dependence(own, use) is not None)


def _if_reached(
    loop: ir.Parallel, updates: list[_Update], total: ir.Var, store: ir.Store
) -> ir.Stmt:
    """If no iteration gets to an update, its element need not even exist."""
    sure = itertools.takewhile(lambda statement: not escapes((statement,)), loop.body)
    if {update.store.site for update in updates} & {s.site for s in sure if type(s) is ir.Store}:
        tests = [apply("less", ir.index(0), axis.stop) for axis in loop.axes]
    else:
        tests = [apply("not_equal", total, ir.Const(total.dtype.type(0)))]
    statement: ir.Stmt = store
    for test in tests:
        statement = ir.If(test, (statement,))
    return statement


def _yielding(body: ir.Body, assign: ir.Assign, term: ir.Expr) -> ir.Body | None:
    """`body` with a `Yield` for the one `assign` in it, if that is the last thing it does."""
    match body:
        case (*before, last) if last is assign:
            return (*before, ir.Yield(term))
        case (*before, ir.If(condition, then, ())) if inner := _yielding(then, assign, term):
            return (*before, ir.If(condition, inner))
    return None


@attrs.frozen
class _Lowering:
    names: Names
    assumptions: Assumptions
    narrow_atomics: bool
    counted: set[ir.Site | None] = attrs.Factory(set)

    def loop(self, loop: ir.Parallel) -> ir.Body:
        """Its inner loops have been lowered already."""
        outer = ir.assigned(loop) - declared(loop)
        shared = self.shared_updates(loop)
        if not outer and not shared:
            return (loop,)
        self.counted.update(update.store.site for update in shared)
        before, axes = hoist_bounds(loop.axes, loop.body, self.names)  # it may become several
        loop = ir.Parallel(axes, loop.body)
        known, totals = Definitions(loop), collections.defaultdict(list)
        for update in (update for update in shared if update.is_total):
            totals[update.store.array, known.resolved(update.store.index)].append(update)
        lowered = self.with_totals(loop, totals, [u for u in shared if not u.is_total])
        if lowered is None and totals:
            lowered = self.with_totals(loop, {}, shared)
        if lowered is None:
            remark(loop.axes, _SERIAL)
            lowered = nest(loop.axes, loop.body)
        return *before, *lowered

    def shared_updates(self, loop: ir.Parallel) -> list[_Update]:
        """The updates of elements that iterations may share, and that they use in no other way."""
        stores = (s for s in ir.find(loop.body, ir.Store) if s.array.space == "argument")
        if not (
            updates := {store.site: update for store in stores if (update := update_of(store))}
        ):
            return []
        arrays, depth = by_array(references_in(loop, self.assumptions)), len(loop.axes)
        if not (carried := [uses for uses in arrays.values() if any_carried(uses, depth)]):
            return []
        known = Definitions(loop)
        shared = {u.store.site: u for uses in carried for u in _shared(uses, updates, known)}
        return [shared[site] for site in updates if site in shared]

    def with_totals(
        self,
        loop: ir.Parallel,
        totals: Mapping[tuple[ir.Array, tuple[ir.Expr, ...]], list[_Update]],
        scattered: list[_Update],
    ) -> ir.Body | None:
        """Sums each of `totals` before adding it to its element, and makes atomics of the rest."""
        changes: dict[ir.Site | None, ir.Stmt] = {}
        for store, term, _ in scattered:
            array = store.array
            if term is None or (array.dtype.itemsize < 4 and not self.narrow_atomics):
                return None
            value = _cast(term, array.dtype)
            changes[store.site] = ir.Atomic("add", array, store.index, value, store.site)
        before, after = [], []
        for (array, index), updates in totals.items():
            terms = [update.term for update in updates if update.term is not None]
            dtype = np.result_type(*(term.dtype for term in terms))
            if dtype.kind != array.dtype.kind and array.dtype.kind in "iu":
                dtype = ir.INDEX
            total, zero = self.names.var(f"{array.name}_sum", dtype), ir.Const(dtype.type(0))
            for (store, *_), term in zip(updates, terms, strict=True):
                changes[store.site] = ir.Assign(total, apply("add", total, _cast(term, dtype)))
            site = updates[0].store.site
            added = apply("add", _cast(ir.Load(array, index, site), dtype), total)
            store = ir.Store(array, index, _cast(added, array.dtype), site)
            before.append(ir.Let(total, zero))
            after.append(_if_reached(loop, updates, total, store))
        changed = rewrite_statements(loop.body, ir.Store, lambda store: changes.get(store.site))
        split = self.with_reductions(ir.Parallel(loop.axes, changed))
        return None if split is None else (*before, *split, *after)

    def with_reductions(self, loop: ir.Parallel) -> ir.Body | None:
        """A reduction for each outer variable, before or after a loop that does the writing."""
        outer = ir.assigned(loop) - declared(loop)
        if not (accumulators := sorted(outer, key=lambda var: var.name)):
            return (loop,)
        before: list[ir.Stmt] = []
        after: list[ir.Stmt] = []
        missed = _sites(loop.body)
        for var in accumulators:
            alone: Any = ir.Parallel(loop.axes, slicing.backward_slice(loop.body, [var]))
            if ir.find(alone, ir.Fetch):  # it cannot run twice, so the reduction does all the work
                is_simple = len(accumulators) == 1 and not ir.find(loop.body, ir.Parallel)
                return self.reduction(var, loop) if is_simple else None
            orders = slicing.orders(loop, ir.find(alone.body, ir.Load), self.assumptions)
            if len(orders) > 1:
                writing = slicing.backward_slice(loop.body, [var], stores=True)
                alone = ir.Parallel(loop.axes, writing)
                alone = slicing.forward_stores(alone, self.assumptions, self.names)
            if not (reduction := alone and self.reduction(var, alone)):
                return None
            (after if orders == {"after"} else before).extend(reduction)
            missed -= _sites(reduction)
        arrays = {array for array in ir.written(loop) if array.space == "argument"}
        rest = slicing.backward_slice(loop.body, {*arrays, *ir.find(loop, Fail)})
        if missed - _sites(rest):  # nothing needs them, but an index out of range is still an error
            rest = rewrite_statements(loop.body, ir.Assign, lambda s: () if s.var in outer else s)
            if outer & variables(rest):
                return None
        for var in accumulators[not rest :]:
            remark(loop.axes[0], f"it runs once more, to compute only `{var.name}`")
        return (*before, *([ir.Parallel(loop.axes, rest)] if rest else []), *after)

    def running_total(self, loop: ir.For, exact: bool) -> ir.Body | None:
        """A `range` loop that does nothing but update one variable, as a reduction."""
        carried = list(ir.assigned(loop) - declared(loop))
        if len(carried) != 1 or (exact and carried[0].dtype.kind == "f"):
            return None
        if escapes(loop.body) or ir.find(loop, ir.Store, ir.Atomic, ir.Parallel):
            return None
        if yields(loop.body):
            return None
        found: Any = self.reduction(carried[0], ir.Parallel((loop.axis,), loop.body))
        return found and (attrs.evolve(found[0], running=True), found[1])

    def reduction(self, var: ir.Var, loop: ir.Parallel) -> ir.Body | None:
        """From a loop that updates no outer variable but `var`."""
        loop = self.names.copy(loop)
        assigns = [assign for assign in ir.find(loop, ir.Assign) if assign.var == var]
        if ir.find(loop, ir.Var).count(var) != 2 * len(assigns):
            return None
        for op in ("add", "maximum", "minimum"):
            if all(terms := [term_of(assign.value, var, op) for assign in assigns]):
                break
        else:
            return None
        if op == "add" and var.dtype == ir.BOOL:
            op = "maximum"
        dtype = numbers.sum_type(numbers.Type(var.dtype)).dtype if op == "add" else var.dtype
        first: Any = terms[0]
        body = None if assigns[1:] else _yielding(loop.body, assigns[0], _cast(first, dtype))
        if body is None:
            part = self.names.var(f"{var.name}_part", var.dtype)
            empty = ir.Let(part, ir.Const(ir.identity(op, var.dtype)))
            body = (empty, *ir.replace(loop.body, var, part), ir.Yield(_cast(part, dtype)))
        result = self.names.var(f"{var.name}_all", dtype)
        combined = apply(op, var, _cast(result, var.dtype))
        return ir.Reduce(result, op, dtype, loop.axes, body), ir.Assign(var, combined)


def lower(
    body: ir.Body, names: Names, assumptions: Assumptions, narrow_atomics: bool, fastmath: bool
) -> tuple[ir.Body, set[ir.Site | None]]:
    """The new body, and the sites of the updates that it makes safe."""
    lowering = _Lowering(names, assumptions, narrow_atomics)
    body = rewrite_statements(body, ir.Parallel, lowering.loop)
    if fastmath:
        body = accumulators.promote(body, names)
        body = rewrite_statements(body, ir.For, lambda loop: lowering.running_total(loop, False))
    else:  # only the order of integers is free, and only the cores need to be told
        totals = ((isinstance(s, ir.For) and lowering.running_total(s, True)) or (s,) for s in body)
        body = sum(totals, ())
    return body, lowering.counted
