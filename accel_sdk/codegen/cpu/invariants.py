"""Takes out of vector loops the unchanging values that would cost a compiler its vectors.

Those are conditions, loads inside branches, and functions that have branches of their own.
"""

from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import TRUE, at_most, both, less
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Builtin, Counted, Routine
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.analysis.bounds import FALSE
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements, substitute, traits
from accel_sdk.passes.functions import Bitcast, Call
from accel_sdk.passes.names import stem
from accel_sdk.passes.pipeline import rewrites

_MOVABLE = (
    ir.Const | ir.Uniform | ir.Var | ir.Apply | ir.Cast | ir.Select | Bitcast | Call | Builtin
)


def _is_plain(loop: Counted) -> bool:
    vectorised = loop.is_vectorised and effects.is_vectorisable(loop.body)
    return vectorised and not ir.find(loop.body, Routine)


def within(load: ir.Load) -> ir.Expr:
    """Whether its index is in range."""
    ends = zip(load.index, load.array.shape, strict=True)
    return both(*(both(at_most(0, at), less(at, size)) for at, size in ends))


def can_check(load: ir.Load, indices: tuple[ir.Var, ...]) -> bool:
    """Where a stage's `indices` run as one, the last passes its extent."""
    names = {stem(each.name) for each in load.index if isinstance(each, ir.Var)}
    collapsed = len(indices) > 1 and names == {stem(each.name) for each in indices}
    return load.array.space == "argument" and not collapsed


class _Hoisting:
    """Rewrites a loop's body, and emits to `out` what that then needs before the loop."""

    def __init__(self, loop: Counted, context: CpuContext) -> None:
        self.axis, self.context, self.out = loop.axis, context, Builder(context.names)
        self.written, self.assigned = ir.written(loop.body), effects.assigned(loop.body)
        self.changing = {loop.axis.index, *effects.declared(loop.body), *self.assigned}
        self.certain = effects.certain(loop.body, ir.Load)
        self.held: dict[ir.Expr, ir.Var] = {}

    def is_invariant(self, value: Any) -> bool:
        nodes = list(ir.walk(value))
        return all(isinstance(node, _MOVABLE) for node in nodes) and self.changing.isdisjoint(
            effects.variables(value)
        )

    def hold(self, value: Any, hint: str) -> ir.Var:
        if value not in self.held:
            self.held[value] = self.out.let(hint, value)
        return self.held[value]

    def load(self, load: ir.Load) -> ir.Expr:
        array = load.array
        if array in self.written or array.space != "argument" or not self.is_invariant(load.index):
            return load
        if (array, load.index) in self.certain:
            return self.hold(load, f"{array.name} item")
        if load not in self.held and can_check(load, self.context.indices):
            self.held[load] = self.out.let(f"{array.name} item", ir.Const(load.dtype.type(0)))
            with self.out.when(within(load)):
                self.out.assign(self.held[load], load)
        return self.held.get(load, load)

    def expression(self, node: Any) -> Any:
        match node:
            case ir.Load():
                return self.load(node)
            case ir.Const() | ir.Uniform() | ir.Var():
                return node
            case ir.Apply("divide", (a, b)) if self.context.fastmath and self.is_invariant(b):
                if not self.is_invariant(a):
                    return self.multiplied(a, b)
        if not self.is_invariant(node):
            return node
        is_cast = isinstance(node, ir.Cast) and node.value.dtype.kind == "f"
        is_simple = isinstance(node, ir.Apply) and node.op in ("add", "subtract", "multiply")
        return (
            node
            if is_simple or (type(node) is ir.Cast and not is_cast)
            else self.hold(node, "same")
        )

    def multiplied(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """`a / b` by a reciprocal, which is scaled if it would otherwise overflow or underflow."""
        kind, size = np.finfo(b.dtype), apply("absolute", b)
        tiny, huge, up, down, one = (
            ir.Const(b.dtype.type(x))
            for x in (kind.smallest_normal, kind.max / 8, 2.0**60, 0.125, 1)
        )
        if isinstance(b, ir.Const) and tiny.value < abs(b.value) < huge.value:
            return apply("multiply", a, ir.Const(1 / b.value))
        large = ir.Select(apply("less", huge, size), down, one)
        scale = self.hold(ir.Select(apply("less", size, tiny), up, large), "scale")
        inverse = self.hold(apply("divide", one, apply("multiply", b, scale)), "inverse")
        return apply("multiply", apply("multiply", a, inverse), scale)

    def block(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for each in body:
            row = traits(each)
            parts: Any = {n: ir.rewrite(getattr(each, n), self.expression) for n in row.operands}
            parts |= {name: self.block(getattr(each, name)) for name in row.bodies}
            match statement := attrs.evolve(each, **parts):
                case ir.Let(var, value) if var not in self.assigned and self.is_invariant(value):
                    self.changing.remove(var)
                    self.out.emit(statement)
                case _:
                    result.append(statement)
        return tuple(result)

    def before(self, loop: Any) -> ir.Body:
        """What was taken out, and then `loop`. If that is empty, an element need not exist."""
        whole = (*self.out.body, loop)
        if cost.constant_trips(self.axis) or not ir.find(self.out.body, ir.Load):
            return whole
        return (ir.If(less(self.axis.start, self.axis.stop), whole),)


@rewrites(Counted)
def hoist_invariants(loop: Counted, context: CpuContext) -> ir.Body | None:
    """Outside its branch a load needs a bounds check. Under `fastmath`, divisors are inverted."""
    if not _is_plain(loop):
        return None
    hoisting = _Hoisting(loop, context)
    if (body := hoisting.block(loop.body)) == loop.body:
        return None
    return hoisting.before(_unswitched(attrs.evolve(loop, body=body), hoisting))


def _unswitched(loop: Counted, hoisting: _Hoisting) -> Counted | ir.If:
    """A loop for each arm of the first invariant branch that uses memory."""
    for n, each in enumerate(loop.body):
        if isinstance(each, ir.If) and hoisting.is_invariant(each.condition) and ir.accesses(each):
            then, otherwise = (
                hoisting.context.names.copy(
                    attrs.evolve(loop, body=(*loop.body[:n], *arm, *loop.body[n + 1 :]))
                )
                for arm in (each.then, each.otherwise)
            )
            return ir.If(each.condition, (then,), (otherwise,) if otherwise.body else ())
    return loop


@rewrites(Counted)
def vary_conditions(loop: Counted, context: CpuContext) -> ir.Body | None:
    """gcc cannot mix a vector of conditions with one that is the same for all lanes.

    So such a one becomes a test of the index, in the formulas too. Choices between truths become
    logic, which has no branches.
    """
    if not (context.dialect.simd and _is_plain(loop)):
        return None
    body = rewrite_statements(loop.body, ir.If, lambda each: _as_choices(each, context))
    hoisting, axis = _Hoisting(attrs.evolve(loop, body=body), context), loop.axis
    body = hoisting.block(_inlined(body, hoisting, context))

    def varying(value: Any) -> Any:
        is_condition = value.dtype == ir.BOOL and not isinstance(value, ir.Const)
        if not is_condition or not hoisting.is_invariant(value):
            return value
        end = hoisting.hold(ir.Select(value, axis.stop, axis.start), "until")
        return less(axis.index, end)

    def rule(node: Any) -> Any:
        match node:
            case ir.If(condition) | ir.Select(condition) if getattr(node, "dtype", None) != ir.BOOL:
                return attrs.evolve(node, condition=varying(condition))
            case ir.Select():
                return _logic(*map(varying, ir.children(node)))
            case ir.Apply(args=args) if args[0].dtype == ir.BOOL:
                return attrs.evolve(node, args=tuple(map(varying, args)))
        return node

    if (body := ir.rewrite(body, rule)) == loop.body:
        return None
    return hoisting.before(attrs.evolve(loop, body=body))


def _logic(test: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    if otherwise == FALSE:
        return apply("bitwise_and", test, then)
    if then == TRUE:
        return apply("bitwise_or", test, otherwise)
    unless = apply("bitwise_and", apply("invert", test), otherwise)
    return apply("bitwise_or", apply("bitwise_and", test, then), unless)


def _as_choices(branch: ir.If, context: CpuContext) -> ir.Body | None:
    """A branch that only gives values to truths."""
    arms = (*branch.then, *branch.otherwise)
    if ir.accesses(arms) or not all(type(s) is ir.Assign and s.var.dtype == ir.BOOL for s in arms):
        return None
    test = context.names.var("taken", ir.BOOL)
    taken: Any = branch.then
    others: Any = branch.otherwise
    return (
        ir.Let(test, branch.condition),
        *(ir.Assign(each.var, ir.Select(test, each.value, each.var)) for each in taken),
        *(ir.Assign(each.var, ir.Select(test, each.var, each.value)) for each in others),
    )


def _inlined(body: ir.Body, hoisting: _Hoisting, context: CpuContext) -> ir.Body:
    """With the statements of each function that has an invariant operand."""

    def spelled(statement: ir.Stmt) -> ir.Body:
        lets: list[ir.Stmt] = []

        def rule(call: Any) -> Any:
            if not isinstance(call, Call) or not any(map(hoisting.is_invariant, call.args)):
                return call
            function = call.function
            given = map(ir.Let, function.parameters, call.args)
            own = {let.var for let in ir.find(function.body, ir.Let)} | set(function.parameters)
            fresh = {var: context.names.var(var.name, var.dtype) for var in sorted(own, key=repr)}
            hoisting.changing.update(fresh.values())
            lets.extend(ir.Let(fresh[let.var], let.value) for let in given)
            lets.extend(substitute(function.body, fresh))
            return substitute(function.result, fresh)

        parts: Any = {
            n: ir.rewrite(getattr(statement, n), rule) for n in traits(statement).operands
        }
        changed = attrs.evolve(statement, **parts)
        return *lets, changed

    return rewrite_statements(body, object, spelled)
