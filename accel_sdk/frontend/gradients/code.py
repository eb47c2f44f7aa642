"""What the passes use to write statements, and to ask what a statement reads and writes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.interface import HostCall
from accel_sdk.ir.analysis.effects import declarations
from accel_sdk.ir.markers import Clear, Temporary
from accel_sdk.ir.primitives import apply, cast
from accel_sdk.ir.tree import Tree, statements, traits
from accel_sdk.passes.loops import nest
from accel_sdk.passes.names import stem

Place: TypeAlias = ir.Var | ir.Array
Index: TypeAlias = tuple[ir.Expr, ...]


def reads(tree: Tree) -> set[Place]:
    """The variables and arrays that it mentions, other than arrays that it only stores to."""
    found: set[Place] = set()
    for node in ir.walk(tree):
        if type(node) is ir.Var:
            found.add(node)
        elif isinstance(node, ir.Load | ir.Fetch):
            found.add(node.array)
        elif isinstance(node, HostCall):
            found.update(node.memory.values())
    return found


def free_reads(tree: Tree) -> set[Place]:
    return reads(tree).difference(declarations(tree))


def writes(body: ir.Body) -> set[Place]:
    """What it changes that is declared outside it. An inner block may shadow a name."""
    found: set[Place] = set()
    for statement in reversed(body):
        row: Any = traits(statement)
        found.discard(declared_by(statement))
        if isinstance(statement, ir.Assign):
            found.add(statement.var)
        elif isinstance(statement, ir.Store | ir.Atomic | Clear):
            found.add(statement.array)
        elif isinstance(statement, HostCall):
            found.update(statement.written)
        for name in row.bodies:
            found |= writes(getattr(statement, name))
    return found


def declared_by(statement: Any) -> Any:
    field = traits(statement).declares
    return getattr(statement, field) if field else None


def has(body: ir.Body, *kinds: type) -> bool:
    return any(isinstance(statement, kinds) for statement in statements(body))


def in_order(places: Any) -> list[Any]:
    return sorted(places, key=lambda place: place.name)


def zero(dtype: ir.DType) -> ir.Const:
    return ir.Const(dtype.type(0))


def empty_sum(dtype: ir.DType) -> ir.Const:
    """-0, as adding that changes no bit, and so can be left out."""
    return ir.Const(-dtype.type(0))


def added(var: ir.Var, term: ir.Expr) -> ir.Assign:
    return ir.Assign(var, apply("add", var, cast(term, var.dtype)))


def within(at: ir.Expr, start: ir.Expr, stop: ir.Expr) -> ir.Expr:
    return apply("bitwise_and", apply("less_equal", start, at), apply("less", at, stop))


def under(conditions: Sequence[ir.Expr], body: ir.Body) -> ir.Body:
    for condition in reversed(conditions):
        body = (ir.If(condition, body),)
    return body


@attrs.define
class Writer:
    """Makes names and statements that the translator's reasoning about sizes knows of."""

    w: Workspace
    depth: int  # of the loops around the statements being written, whose iterations run at once

    def var(self, hint: str, dtype: ir.DType = ir.INDEX) -> ir.Var:
        return self.w.b.var(stem(hint).removeprefix("new ").rstrip("0123456789_") or "v", dtype)

    def let(self, into: list[ir.Stmt], hint: str, value: ir.Expr) -> ir.Var:
        into.append(ir.Let(var := self.var(hint, value.dtype), value))
        if value.dtype == ir.INDEX:
            self.w.b.definitions[var] = value
        return var

    def variable(self, into: list[ir.Stmt], hint: str, value: ir.Expr) -> ir.Var:
        """One that can be assigned."""
        into.append(ir.Let(var := self.var(hint, value.dtype), value))
        self.w.b.mutable.add(var)
        return var

    def is_invariant(self, value: Tree) -> bool:
        """Whether it means the same at any later time."""
        return all(type(x) is ir.Var and x not in self.w.b.mutable for x in reads(value))

    def invariant(self, into: list[ir.Stmt], hint: str, value: ir.Expr) -> ir.Expr:
        return value if self.is_invariant(value) else self.let(into, hint, value)

    def shape(self, array: ir.Array) -> list[Any]:
        return [*map(self.w.b.number_of, array.shape)]

    def array(self, hint: str, dtype: ir.DType, shape: Sequence[Any]) -> ir.Array:
        w = self.w
        outer, w.hint = w.hint, hint.removeprefix("new ")
        array, w.hint = w.reserve(shape, dtype), outer
        return array

    def temporary(
        self, into: list[ir.Stmt], hint: str, dtype: ir.DType, shape: Sequence[Any]
    ) -> ir.Array:
        into.append(Temporary(array := self.array(hint, dtype, shape)))
        return array

    def load(self, array: ir.Array, index: Index) -> ir.Load:
        return ir.Load(array, index, self.w.b.site())

    def store(self, array: ir.Array, index: Index, value: ir.Expr) -> ir.Store:
        return ir.Store(array, index, value, self.w.b.site())

    def axis(self, hint: str, start: ir.Expr, stop: ir.Expr, line: str = "") -> ir.Range:
        axis = ir.Range(self.var(hint), start, stop, line=line or self.w.b.line)
        self.w.sizes.declare(axis.index, start, stop)
        self.w.nest.implicit.add(axis.index)
        return axis

    def descending(self, axis: ir.Range) -> tuple[ir.Range, ir.Expr]:
        """A range like `axis`, and the turn of that one which each of its own stands for."""
        b, back = self.w.b, self.axis("back", axis.start, axis.stop, axis.line)
        last = self.w.sizes.sum(b.number_of(axis.start), b.number_of(axis.stop), -1)
        return back, apply("subtract", b.lower(last, ir.INDEX), back.index)

    def over(self, shape: Sequence[ir.Expr], body: Callable[[Index], ir.Stmt]) -> ir.Body:
        """A statement for each index of `shape`."""
        axes = tuple(self.axis("i", ir.index(0), extent) for extent in shape)
        inner = (body(tuple(axis.index for axis in axes)),)
        return (ir.Parallel(axes, inner),) if axes and not self.depth else nest(axes, inner)

    def cleared(self, array: ir.Array) -> ir.Body:
        return self.over(array.shape, lambda at: self.store(array, at, zero(array.dtype)))

    def trips(self, axis: ir.Range) -> Any:
        start, stop = map(self.w.b.number_of, (axis.start, axis.stop))
        return self.w.sizes.sum(stop, less=start)

    def capacity(self, axis: ir.Range) -> Any:
        """A number that the host knows and that its trips never exceed, or None."""
        if not self.is_invariant((axis.start, axis.stop)):
            return None
        most = self.w.sizes.capacity(self.trips(axis))
        return most if most is None or self.w.sizes.at_most(0, most) else 0

    def from_zero(self, axes: Sequence[ir.Range], body: ir.Body) -> ir.Parallel:
        """A parallel loop over ranges that start anywhere."""
        own, lets = [], list[ir.Stmt]()
        for axis in axes:
            if axis.start == ir.index(0):
                own.append(axis)
                continue
            stop = self.w.b.lower(self.trips(axis), ir.INDEX)
            own.append(self.axis(axis.index.name, ir.index(0), stop, axis.line))
            lets.append(ir.Let(axis.index, apply("add", own[-1].index, axis.start)))
        return ir.Parallel(tuple(own), (*lets, *body))

    def is_inside(self, at: ir.Expr, extent: ir.Expr) -> bool:
        """Whether an index is sure to be in range, wherever the loops around it run."""
        sizes = self.w.sizes
        if not self.is_invariant(at):
            return False
        return sizes.at_most(0, at) and sizes.at_most(sizes.sum(at, 1), extent)

    def is_same(self, a: ir.Expr, b: ir.Expr) -> bool:
        return self.is_invariant((a, b)) and self.w.sizes.form(a) == self.w.sizes.form(b)

    def is_whole(self, axis: ir.Range, extent: ir.Expr) -> bool:
        """For a loop along an axis. If its length is the axis's now, the code is specialised."""
        b, stop = self.w.b, axis.stop
        if axis.start != ir.index(0) or self.is_same(stop, extent):
            return axis.start == ir.index(0)
        lengths = [b.example(b.number_of(each)) for each in (stop, extent)]
        return lengths[0] == lengths[1] and bool(self.w.sizes.equal(stop, extent))
