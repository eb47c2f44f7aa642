"""Which values lie on a path from the inputs to what is differentiated."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from accel_sdk import ir
from accel_sdk.frontend import accumulation
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.gradients import rules
from accel_sdk.frontend.gradients.code import declared_by
from accel_sdk.frontend.interface import HostCall
from accel_sdk.frontend.limits import Refusal
from accel_sdk.ir.markers import Cotangent, Rule, Seed, Surrogate
from accel_sdk.ir.tree import bodies

_INPUTS, _OBJECTIVE = object(), object()


class Activity(NamedTuple):
    """Both hold variables, uniforms and arrays."""

    active: set[Any]
    masked: set[Any]  # those that a branch or a selection may give a gradient of exactly 0


def leaves(value: Any, is_masked: bool = False) -> Iterator[tuple[Any, bool]]:
    """What a gradient of `value` can reach, and whether a selection is on the way."""
    if value.dtype.kind != "f":
        return
    match value:
        case ir.Var() | ir.Uniform():
            yield value, is_masked
        case ir.Load(array):
            yield array, is_masked
        case ir.Cast(inner):
            yield from leaves(inner, is_masked)
        case ir.Select(_, then, otherwise):
            yield from (*leaves(then, True), *leaves(otherwise, True))
        case ir.Apply(op, args):
            for arg, rule in zip(args, rules.RULES[op], strict=True):
                yield from leaves(arg, is_masked or op in rules.SELECTING) if rule else ()
        case ir.Sample(origin, at, fill):
            yield origin.array, is_masked
            yield from (leaf for each in (*at, fill) for leaf in leaves(each, is_masked))


def _reached(starts: Iterable[Any], edges: dict[Any, set[Any]]) -> set[Any]:
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges[node]
    return found


class _Graph:
    """It ignores the order of statements, so it may find too much, but never too little."""

    def __init__(self, depends: Callable[[Formula], bool]) -> None:
        self.depends = depends
        self.sources: dict[Any, set[Any]] = collections.defaultdict(set)
        self.users: dict[Any, set[Any]] = collections.defaultdict(set)
        self.masked: set[Any] = set()
        self.branches: dict[Any, int] = {}  # around each declaration
        self.refusals: dict[Any, str] = {}

    def edge(self, source: Any, target: Any) -> None:
        self.sources[target].add(source)
        self.users[source].add(target)

    def flow(self, value: ir.Expr, target: Any, branches: int) -> None:
        for leaf, is_masked in leaves(value):
            self.edge(leaf, target)
            if is_masked or branches > self.branches.get(leaf, 0):
                self.masked.add(leaf)

    def block(self, body: ir.Body, branches: int, total: Any, objective: Any) -> None:
        for statement in body:
            self.branches[declared_by(statement)] = branches
            match statement:
                case ir.Let(target, value) | ir.Assign(target, value):
                    term = accumulation.term_of(value, target, "add")
                    self.flow(term or value, target, branches)
                    if branches > self.branches.get(target, 0) and not term:
                        self.masked.add(target)  # as its old value may go unused
                case ir.Store(array, _, value) | ir.Atomic(_, array, _, value):
                    self.flow(value, array, branches)
                    if branches > self.branches.get(array, 0):
                        self.masked.add(array)
                    if isinstance(statement, ir.Fetch) and array.dtype.kind == "f":
                        self.edge(array, statement.var)
                case ir.Yield(value):
                    self.flow(value, total, branches)
                case Seed(value, refusal):
                    self.flow(value, node := object(), branches)
                    self.edge(node, objective)
                    self.refusals |= {node: refusal} if refusal else {}
                case HostCall():
                    self.opaque(statement)
                case Rule((*own, Surrogate(inner))):
                    for each in ir.find(tuple(own), Cotangent):
                        self.edge(id(statement), getattr(each.of, "array", each.of))
                    self.block(inner, branches, None, id(statement))
                case ir.Reduce(var, op, body=inner):
                    is_search = op not in ir.PRIMITIVES
                    self.block(inner, branches + (op != "add"), is_search or var, objective)
                case _:
                    for inner in bodies(statement):
                        self.block(inner, branches + (type(statement) is ir.If), total, objective)

    def opaque(self, call: HostCall) -> None:
        self.refusals[call] = (
            f"cannot take a gradient through `{call.callee.name}` at {call.line}, which is opaque: "
            f"give it a rule with `@{call.callee.name}.custom_vjp`, or use `stop_gradient`"
        )
        for array in call.memory.values():
            self.edge(array, call)
        if any(map(self.depends, call.scalars.values())):
            self.edge(_INPUTS, call)
        for array in call.written:
            if array.dtype.kind == "f":
                self.edge(call, array)


def analyse(body: ir.Body, inputs: Iterable[Any], depends: Callable[[Formula], bool]) -> Activity:
    """`depends` says whether a formula follows from an input."""
    graph = _Graph(depends)
    graph.block(body, 0, None, _OBJECTIVE)
    active = _reached([_INPUTS, *inputs], graph.users) & _reached([_OBJECTIVE], graph.sources)
    for node, reason in graph.refusals.items():
        if node in active:
            raise Refusal(reason)
    places = {node for node in active if isinstance(node, ir.Var | ir.Uniform | ir.Array)}
    return Activity(places, _reached(graph.masked, graph.sources))
