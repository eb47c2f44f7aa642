"""Checks what `nodes.py` promises, so that a pass that breaks a promise is caught as it does."""

from collections.abc import Iterable
from typing import Any

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir import tree
from accel_sdk.ir.primitives import PRIMITIVES
from accel_sdk.ir.text import show, spell

_FETCHES = "add", "maximum", "minimum", "exchange", "cas"


class InvalidIRError(Exception):
    """A fault of the compiler, and never of a kernel's author."""


def verify(program: ir.Program) -> None:
    """Raises `InvalidIRError` for the first broken promise."""
    if strays := set(tree.find(program.body, ir.Uniform)) - set(program.uniforms):
        raise InvalidIRError(f"`{min(map(spell, strays))}` is not among the program's uniforms")
    verify_body(program.body, program.arrays)


def verify_body(body: ir.Body, given: Iterable[ir.Array | ir.Var]) -> None:
    """The same for statements that may use what is `given`, and any uniform."""
    verifier, scope = _Verifier(), _Scope(set())
    for named in given:
        verifier.declare(named, scope)
    verifier.block(body, scope)


def _require(holds: object, promise: str, *values: object) -> None:
    """`values` fill in `promise` only if it is broken, as a dtype is slow to print."""
    if not holds:
        raise InvalidIRError(promise.format(*values) if values else promise)


@attrs.frozen
class _Scope:
    visible: set[ir.Var | ir.Array]
    labels: frozenset[str] = frozenset()
    term: ir.DType | None = None  # of the innermost reduction


class _Verifier:
    def __init__(self) -> None:
        self.names: set[tuple[type, str]] = set()
        self.indices: set[ir.Var] = set()

    def claim(self, kind: type, name: str) -> None:
        _require((kind, name) not in self.names, f"`{name}` is declared twice")
        self.names.add((kind, name))

    def declare(self, named: ir.Var | ir.Array, scope: _Scope) -> None:
        self.claim(type(named), named.name)
        scope.visible.add(named)

    def block(self, body: ir.Body, scope: _Scope) -> None:
        scope = attrs.evolve(scope, visible=set(scope.visible))
        for statement in body:
            try:
                inner = self.statement(statement, scope)
            except InvalidIRError as error:
                raise InvalidIRError(f"{error}, in: {show((statement,)).splitlines()[0]}") from None
            for nested in tree.bodies(statement):
                self.block(nested, inner)
            if field := tree.traits(statement).declares:
                named = getattr(statement, field)
                if not (isinstance(statement, ir.Local) and named.space == "scratch"):
                    self.declare(named, scope)  # scratch is given, and a `Local` only clears it

    def statement(self, statement: Any, scope: _Scope) -> _Scope:
        """Checks all but its bodies, and gives their scope."""
        traits = tree.traits(statement)
        for node in tree.walk(tree.operands(statement)):
            self.expression(node, scope)
        for var in filter(None, (getattr(statement, name) for name in traits.assigns)):
            self.expression(var, scope)
            _require(var not in self.indices, "a loop's index is assigned")
        if axes := tree.axes(statement):
            scope = attrs.evolve(scope, visible=set(scope.visible))
        for axis in axes:
            kinds = {part.dtype.kind for part in (axis.index, axis.start, axis.stop)}
            _require(kinds == {"i"}, "a range is not of signed integers")
            self.declare(axis.index, scope)
            self.indices.add(axis.index)
        match statement:
            case ir.Let(var, value) | ir.Assign(var, value):
                _require(var.dtype == value.dtype, "the value is {}", value.dtype)
            case ir.Fetch(op, array, _, value, var, expected):
                self.element(statement, scope)
                _require(op in _FETCHES, f"{op} is not an atomic")
                _require(len(expected) == (op == "cas"), "cas, and only cas, expects one value")
                dtypes = {part.dtype for part in (value, var, *expected)}
                _require(dtypes == {array.dtype}, "the dtypes differ")
            case ir.Store() | ir.Atomic():
                self.element(statement, scope)
                _require(statement.array.dtype == statement.value.dtype, "the dtypes differ")
            case ir.If(condition):
                _require(condition.dtype == ir.BOOL, "the condition is not a bool")
            case ir.Block(label):
                self.claim(ir.Block, label)
                return attrs.evolve(scope, labels=scope.labels | {label})
            case ir.Exit(label):
                _require(label in scope.labels, "it is outside its block, or leaves a Parallel")
            case ir.Parallel():
                _require(all(axis.start == ir.index(0) for axis in axes), "an axis starts past 0")
                return _Scope(scope.visible)
            case ir.Yield(value):
                _require(scope.term is not None, "no reduction is open")
                _require(value.dtype == scope.term, f"the reduction takes {scope.term}")
            case ir.Reduce(var, op, dtype):
                _require(op in PRIMITIVES or len(axes) == 1, "a search has one axis")
                result = dtype if op in PRIMITIVES else ir.INDEX
                _require(var.dtype == result, f"the result is {result}")
        return attrs.evolve(scope, term=statement.dtype) if traits.takes_yields else scope

    def element(self, access: Any, scope: _Scope) -> None:
        _require(access.array in scope.visible, f"`{access.array.name}` is not in scope")
        _require(len(access.index) == len(access.array.shape), "the index does not fit the shape")
        kinds = "if" if access.array.space == "texture" else "i"  # hardware reads between texels
        _require(all(i.dtype.kind in kinds for i in access.index), "an index is not signed")

    def expression(self, node: Any, scope: _Scope) -> None:
        if type(node) not in tree.EXPRESSIONS:
            raise tree.unknown(node)
        match node:
            case ir.Var(name):
                _require(node in scope.visible, "`{}` is not in scope as {}", name, node.dtype)
            case ir.Apply(op, args, dtype):
                row, given = PRIMITIVES[op], args[0].dtype
                fits = [arg.dtype for arg in args] == [row.operand or given] * row.arity
                _require(fits and row.spelling(given), f"{op} does not take these operands")
                _require(dtype == (row.result or given), "{} does not give {}", op, dtype)
            case ir.Select(condition, then, otherwise):
                _require(condition.dtype == ir.BOOL, "the condition is not a bool")
                _require(then.dtype == otherwise.dtype, "the arms' dtypes differ")
            case _ if hasattr(node, "array") and hasattr(node, "index"):
                self.element(node, scope)
