"""Puts atomics in Python's order of evaluation, and drops the results that nothing uses.

The translator emits a `Fetch` as soon as it meets an atomic, but leaves a load in its expression
until that is used. In `a[0] + atomic_add(a, 0, 1)` the load would then come second. Sites are
numbered as they are met, so a load with a lower number than an earlier `Fetch` has to move up.
"""

import collections
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis.effects import declared, variables
from accel_sdk.ir.tree import rewrite_statements, traits
from accel_sdk.passes.names import Names


def settle(body: ir.Body, names: Names) -> ir.Body:
    if not (fetched := {fetch.array for fetch in ir.find(body, ir.Fetch)}):
        return body
    body = _in_order(body, fetched, names)
    mentions = collections.Counter(ir.find(body, ir.Var))

    def unless_used(fetch: ir.Fetch) -> ir.Atomic | None:
        if mentions[fetch.var] > 1 or fetch.op not in ir.PRIMITIVES:
            return None
        return ir.Atomic(fetch.op, fetch.array, fetch.index, fetch.value, fetch.site)

    return rewrite_statements(body, ir.Fetch, unless_used)


def _in_order(body: ir.Body, fetched: set[ir.Array], names: Names) -> ir.Body:
    result: list[ir.Stmt] = []
    for statement in body:
        inner: Any = {
            name: _in_order(getattr(statement, name), fetched, names)
            for name in traits(statement).bodies
        }
        result.append(attrs.evolve(statement, **inner))
        _move_reads(result, len(result) - 1, fetched, names)
    return tuple(result)


def _move_reads(body: list[ir.Stmt], at: int, fetched: set[ir.Array], names: Names) -> None:
    """Gives each read that `body[at]` makes too late a variable, before the atomic it precedes."""
    origins = {id(sample.origin) for sample in ir.find(body[at], ir.Sample)}
    for read in reversed(ir.find(body[at], ir.Load, ir.Sample)):  # the outermost first
        if id(read) in origins or _load(read).array not in fetched:
            continue
        if (place := _place(read, body[: at + 1])) is not None:
            var, length = names.var(f"{_load(read).array.name}_before", read.dtype), len(body)
            body[at] = _replaced(body[at], read, var)
            body.insert(place, ir.Let(var, read))
            _move_reads(body, place, fetched, names)
            return _move_reads(body, at + len(body) - length, fetched, names)


def _load(read: ir.Load | ir.Sample) -> ir.Load:
    return read.origin if isinstance(read, ir.Sample) else read


def _replaced(statement: ir.Stmt, read: ir.Load | ir.Sample, var: ir.Var) -> Any:
    """Equal loads from other sites stay, as Python makes them at other times."""
    site = _load(read).site
    return ir.rewrite(statement, lambda n: var if n == read and _load(n).site == site else n)


def _place(read: ir.Load | ir.Sample, body: list[ir.Stmt]) -> int | None:
    """The first statement with an atomic that `read`, in the last one, should have preceded."""
    for n, statement in enumerate(body[:-1]):
        if any(_overtakes(fetch, read) for fetch in ir.find(statement, ir.Fetch)):
            # A site is numbered before its index is translated, which may hold the atomic.
            later = declared(tuple(body[n:])) | ir.assigned(tuple(body[n:-1]))
            if later.isdisjoint(variables(read)):
                return n
    return None


def _overtakes(fetch: ir.Fetch, read: ir.Load | ir.Sample) -> bool:
    load = _load(read)
    if fetch.array != load.array or not (fetch.site and load.site):
        return False
    pairs = zip(fetch.index, load.index, strict=True) if read is load else ()
    apart = any(a != b and type(a) is type(b) is ir.Const for a, b in pairs)
    return load.site.number < fetch.site.number and not apart
