"""Python expressions to numbers, arrays, tuples and constants."""

import abc
import ast
import contextlib
import enum
import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import Error, KernelError
from accel_sdk.frontend import advice, builder, comparisons, forms, numbers
from accel_sdk.frontend.builder import Builder, Computed, Host, describe, is_literal, is_number
from accel_sdk.frontend.callees import Builtin, Helper, meaning
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.functions import REDUCTIONS
from accel_sdk.frontend.limits import MAX_TERMS, Refusal
from accel_sdk.frontend.merge import Merge
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH
from accel_sdk.frontend.source import MISSING, Source, has_negated_exponent

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.USub: "negative", ast.Invert: "invert",
}  # fmt: skip
_CONSTANT_CALLS = (np.dtype, np.finfo, np.iinfo)
_Arm: TypeAlias = Callable[[], Any]  # translates it


@attrs.frozen
class Unusable:
    """Stands for a local that has no one value here."""

    reason: str


@attrs.frozen
class Requirement:
    """An `assert`, for the host to check."""

    holds: Formula
    error: type[Error]
    message: str


@attrs.define
class Context:
    """What a kernel and the helpers inlined into it share."""

    builder: Builder
    top: list[ir.Stmt]
    watched: list[tuple[functools.partial[Any], Any]] = attrs.Factory(list)
    requirements: list[Requirement] = attrs.Factory(list)
    reached: Any = True  # whether no early `return` has been taken, as far as the host knows
    sites: int = 0
    terms: int = 0
    located: BaseException | None = None


class Expressions(abc.ABC):
    """Translates the expressions of one function. `path` is the chain of calls that led to it."""

    def __init__(self, context: Context, source: Source, path: tuple[ast.AST, ...]) -> None:
        self.context, self.b = context, context.builder
        self.source, self.path = source, path
        self.names: dict[str, Any] = {}
        self.root: tuple[ast.AST | None, str] = None, ""  # a statement's value, and its name

    @abc.abstractmethod
    def inline(self, node: ast.Call, helper: Source, arguments: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def bind_target(self, target: ast.expr, value: Any) -> None:
        """Binds a generator's variables."""

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Points errors at `node`, unless they already point somewhere."""
        outer, self.b.line = self.b.line, f"{self.source.file}:{getattr(node, 'lineno', 1)}"
        try:
            yield
        except (Refusal, Error) as error:
            if error is self.context.located:
                raise
            kind = KernelError if isinstance(error, Refusal) else type(error)
            self.context.located = kind(self.source.locate(node, str(error)))
            raise self.context.located from None
        self.b.line = outer

    def site(self, node: ast.expr) -> ir.Site:
        self.context.sites += 1
        return ir.Site(self.context.sites, self.source.file, node.lineno)

    def key(self, node: ast.AST, name: str) -> Hashable:
        """Stands for a name at one place, in every attempt at the translation."""
        return self.path, node, name

    def merge(self, node: ast.AST, name: str) -> Merge:
        return Merge(self.b, self.key(node, name), name)

    def watch(self, read: functools.partial[Any]) -> Any:
        """Reads something from outside the kernel. If it changes, the kernel is translated anew."""
        try:
            value = read()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"this cannot be read: {error}") from None
        self.context.watched.append((read, value))
        if not numbers.is_number(value) or isinstance(value, enum.Enum):
            return value
        return numbers.cast(value, numbers.type_of(value))

    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            self.context.terms += 1
            if self.context.terms > MAX_TERMS:
                raise Refusal(f"with its helpers inlined, a kernel has at most {MAX_TERMS} terms")
            return self._value(node)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._name(name)
            case ast.Tuple(items):
                return self._values(items)
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(owner, index):
                return self.element(self.site(node), self.value(owner), self.value(index))
            case ast.UnaryOp(ast.Not(), operand):
                return comparisons.negate(self.b, self.test(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                value = self.value(operand)
                return self.b.cast(value, INT) if self.b.type(value) == TRUTH else value
            case ast.UnaryOp(op, operand):
                return self.b.apply(OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, op, right):
                return self.binary(op, self.value(left), right)
            case ast.Compare(left):
                return self._chain(node, self.value(left), 0)
            case ast.BoolOp():
                return self._logic(node, 0, self.value)
            case ast.IfExp(test, then, otherwise):
                yes, no = (functools.partial(self.value, arm) for arm in (then, otherwise))
                return self._choose(node, self.test(test), yes, no)
            case ast.Call():
                return self._call(node)
        raise advice.unsupported(node)

    def test(self, node: ast.expr) -> Any:
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._logic(node, 0, self.test)
            return self.b.truth(self.value(node))

    def _values(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(items := self.value(node.value), tuple):
                values.extend(items)
            else:
                raise Refusal(f"`*` takes a tuple, not {describe(items)}")
        return tuple(values)

    def _name(self, name: str) -> Any:
        if isinstance(value := self.names.get(name, MISSING), Unusable):
            raise Refusal(value.reason)
        if value is MISSING and name in self.source.locals:
            raise Refusal(f"`{name}` is read before it is assigned")
        if value is MISSING:
            value = self.watch(functools.partial(self.source.lookup, name))
        if value is MISSING:
            raise Refusal(f"`{name}` is not defined")
        return value

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ir.Array):
            shape = forms.shape_of(owner)
            size = forms.FORMS["math.prod"](self.b, shape)
            known = {"shape": shape, "size": size, "ndim": len(shape), "dtype": owner.dtype}
            if name not in known:
                raise Refusal(f"in a kernel an array has only {', '.join(known)}, and its elements")
            return known[name]
        if isinstance(owner, Host | Computed):
            if name != "dtype" or (owner.type.weak and isinstance(owner, Host)):
                raise Refusal(f"{owner.type} has no attribute `{name}` in a kernel")
            return owner.type.dtype
        return self.watch(functools.partial(getattr, owner, name))

    def element(self, site: ir.Site, owner: Any, index: Any) -> Any:
        if isinstance(owner, ir.Array | Host | Computed):
            load = ir.Load(owner, forms.subscript(self.b, owner, index), site)  # type: ignore[arg-type]
            type_ = numbers.Type(numbers.widened(load.dtype))
            return Computed(self.b.lower(Computed(load, type_), type_.dtype), type_)
        parts = (index.start, index.stop, index.step) if isinstance(index, slice) else index
        if not is_literal(parts):
            raise Refusal(
                "only an array argument or a `local` array can take a computed index: pass it in"
            )
        return self.watch(functools.partial(operator.getitem, owner, index))

    def binary(self, op: ast.operator, left: Any, operand: ast.expr) -> Any:
        right = self.value(operand)
        if isinstance(op, ast.MatMult):
            raise Refusal("`@` is not supported: write a `sum`, or call `accel.matmul` on the host")
        if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
            return left + right
        sides = left, right
        if has_negated_exponent(op, operand) and any(isinstance(side, Computed) for side in sides):
            if all(numbers.is_python_int(self.b.type(side)) for side in sides):
                right = self.b.cast(right, FLOAT)
        return self.b.apply(OPERATORS[type(op)], left, right)

    def _chain(self, node: ast.Compare, left: Any, n: int) -> Any:
        right = self.value(node.comparators[n])
        right = right if n + 1 == len(node.ops) else self.b.shared(right)
        holds = comparisons.compare(self.b, node.ops[n], left, right)
        if n + 1 == len(node.ops):
            return holds
        rest = functools.partial(self._chain, node, right, n + 1)
        return self._choose(node.comparators[n], holds, rest, lambda: False, "both")

    def _logic(self, node: ast.BoolOp, n: int, read: Callable[[ast.expr], Any]) -> Any:
        first = read(node.values[n])
        if n + 1 == len(node.values):
            return first
        first = first if self.b.truth(first) is first else self.b.shared(first)
        truth, either = self.b.truth(first), isinstance(node.op, ast.Or)
        settled = either if truth is first else first
        rest = functools.partial(self._logic, node, n + 1, read)
        if either:
            return self._choose(node.values[n], truth, lambda: settled, rest, "holds")
        return self._choose(node.values[n], truth, rest, lambda: settled, "holds")

    def _choose(
        self, node: ast.AST, condition: Any, then: _Arm, otherwise: _Arm, hint: str = "chosen"
    ) -> Any:
        """Evaluates only the arm that `condition` picks, unless the other is harmless."""
        if is_literal(condition):
            return then() if condition else otherwise()
        blocks, arms = [], []
        for arm in (then, otherwise):
            with self.b.into() as block:
                arms.append(arm())
            blocks.append(block)
        if all(map(is_number, arms)) and not any(blocks) and _loads(*arms) <= _loads(condition):
            return self.b.select(condition, *arms)
        result = self.merge(node, hint)
        for block, value in zip(blocks, arms, strict=True):
            with self.b.into(block):
                result.assign(value)
        branch = ir.If(self.b.lower(condition, ir.BOOL), *map(tuple, blocks))
        self.b.emit(*result.declarations(), branch)
        return result.value

    def _call(self, node: ast.Call) -> Any:
        callee = self.value(node.func)
        called, hint = meaning(callee), self.root[1] if self.root[0] is node else ""
        if called is None and not any(callee is constant for constant in _CONSTANT_CALLS):
            raise Refusal(advice.unknown_call(ast.unparse(node.func), callee))
        match called, node.args, node.keywords:
            case Builtin(name), [ast.GeneratorExp() as generator], [] if name in REDUCTIONS:
                return self._reduce(REDUCTIONS[name], generator, 0, hint or name.rpartition(".")[2])
        args = self._values(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Refusal("`**` is not supported: name each argument")
        kwargs = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        match called:
            case Helper(source=source):
                return self.inline(node, source, forms.bind(source.signature, args, kwargs))
            case Builtin(name) if name in forms.FORMS:
                signature = inspect.signature(form := forms.FORMS[name])
                extras = {"hint": hint or name, "site": self.site(node)}
                kwargs |= {key: extras[key] for key in extras if key in signature.parameters}
                forms.bind(signature, (self.b, *args), kwargs)
                return form(self.b, *args, **kwargs)
        arity = ir.PRIMITIVES[called.name].arity if isinstance(called, Builtin) else 1
        if kwargs or len(args) != arity:
            raise Refusal(f"in a kernel `{ast.unparse(node.func)}` takes {arity} plain argument(s)")
        match called:
            case Builtin(name):
                return self.b.apply(name, *args)
            case numbers.Type():
                return self.b.cast(args[0], called)
        if not isinstance(args[0], np.dtype | type | str):
            raise Refusal(f"expected a dtype, not {describe(args[0])}")
        try:
            return callee(*args)
        except (TypeError, ValueError) as error:
            raise Refusal(str(error)) from None

    def open_loop(self, target: ast.expr, over: ast.expr) -> tuple[bool, tuple[ir.Range, ...], Any]:
        """Whether a loop is parallel, its axes, and the value of its target."""
        span = self.value(over)
        if not isinstance(span, builder.Span):
            with self.at(over):
                raise Refusal(f"loop over `range(...)` or `parallel(...)`, not {describe(span)}")
        hints = [name.id for name in ast.walk(target) if isinstance(name, ast.Name)]
        if len(hints) != len(span.stops):
            hints = [f"{(hints or ['i'])[0]}{axis}" for axis in range(len(span.stops))]
        return span.parallel, *forms.open_loop(self.b, span, hints)

    def _reduce(self, op: str, node: ast.GeneratorExp, n: int, hint: str) -> Computed:
        clause, outer = node.generators[n], dict(self.names)
        _, axes, target = self.open_loop(clause.target, clause.iter)
        searches = op in ("argmax", "argmin")
        if searches and (len(node.generators) > 1 or clause.ifs or len(axes) != 1):
            raise Refusal(f"`{op}` takes one loop over one axis, with no `if`")
        with self.b.into() as body:
            self.bind_target(clause.target, target)
            tests = [self.test(test) for test in clause.ifs[:1]]
            if len(clause.ifs) > 1:
                raise Refusal("join the conditions with `and`")
            with self.b.into() as kept:
                last = n + 1 == len(node.generators)
                item = self.value(node.elt) if last else self._reduce(op, node, n + 1, "part")
                type_ = numbers.promote([self.b.type(item)], self.b.real)
                type_ = numbers.sum_type(type_) if op == "add" else type_
                self.b.emit(ir.Yield(self.b.lower(item, type_.dtype)))
            self.b.emit(*([ir.If(self.b.lower(tests[0], ir.BOOL), tuple(kept))] if tests else kept))
        self.names = outer
        result = numbers.WIDE_INT if searches else type_
        var = self.b.var(hint, result.dtype)
        self.b.emit(ir.Reduce(var, op, type_.dtype, axes, tuple(body)))
        return Computed(var, result)


def _loads(*values: Any) -> set[ir.Load]:
    exprs = tuple(value.expr for value in values if isinstance(value, Computed))
    return set(ir.find(exprs, ir.Load))
