"""Arithmetic on a kernel's numbers: on the host where it can be, and otherwise as IR."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.errors import BoundsError, DTypeError, Error, RangeError
from accel_sdk.frontend import advice, formulas, limits, numbers
from accel_sdk.frontend.composites import Complex, like
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.numbers import DOUBLE, FLOAT, INT, TRUTH, UNSIGNED, WIDE_INT, Type, hull
from accel_sdk.frontend.symbolic import (
    Computed,
    Host,
    Inexact,
    Number,
    Span,
    bounds_of,
    is_literal,
    number,
)
from accel_sdk.ir.analysis import bounds
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.primitives import apply, cast
from accel_sdk.passes.names import Names

_REPEATABLE = 12  # nodes
_UINT64 = Type(numbers.UINT64)

Role: TypeAlias = Literal["accumulator", "private"]


@attrs.define
class Learned:
    """What an attempt at a translation found out too late, for the next to start from."""

    types: dict[Hashable, Type] = attrs.Factory(dict)  # of the values that paths merge into
    bounds: dict[Hashable, numbers.Bounds] = attrs.Factory(dict)  # of the Python ints among them
    # By loop and name, what an assignment inside a parallel loop makes of an outer local.
    roles: dict[Hashable, Role] = attrs.Factory(dict)
    # Other facts, each under a key for a place and a word, such as that an array is "stored".
    facts: dict[Hashable, Any] = attrs.Factory(dict)


class Retry(Exception):
    """More has been `Learned`, so what was built without it is wrong."""


class _PlainNames(Names):
    """The author's own names, with a number where one is taken."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            name = f"{hint}_{next(self._numbers[hint])}"
        self._taken.add(name)
        return name


class Builder:
    """Collects the statements and uniforms of one attempt at a translation.

    Its methods take and give literals, `Host` and `Computed` numbers alike.
    """

    def __init__(
        self, precision: numbers.Precision, learned: Learned, example: Mapping[str, Any]
    ) -> None:
        self.precision, self.real = precision, precision.real
        self.learned, self._example = learned, example
        self.is_stale = False  # more has been learned, but the attempt goes on to learn the rest
        self.decided: dict[Formula, bool] = {}  # the conditions on which the translation holds
        self.function = ""  # the author's, that is being translated
        self.calls: Hashable = ()  # stands for the chain of calls that led to it
        self.place: Hashable = ()  # and this for the place in it, in every attempt
        self.definitions: dict[ir.Expr, ir.Expr] = {}  # of the integers that are held
        self.ages: dict[ir.Var, int] = {}
        self.constant_loops: dict[ir.Node, Hashable] = {}  # that could be unrolled, by their index
        self.host_loops: dict[ir.Node, Hashable] = {}  # likewise, if specialised on their length
        self.outgrown: dict[Hashable, numbers.Bounds] = {}  # merges that have left their bounds
        self.relies_on_bounds = False
        self.meanings: dict[ir.Uniform, Formula] = {}  # of the uniforms that are Python numbers
        self.line = ""  # the file and line being translated
        self.lines: dict[str, str] = {}  # where each uniform is first used
        self.block: list[ir.Stmt] = []
        self.top = self.block
        self.uniforms: dict[tuple[Formula, ir.DType], ir.Uniform] = {}
        self.hints: dict[Formula, str] = {}
        self.mutable: set[ir.Expr] = set()
        self.sampling: dict[str, dict[str, Any]] = {}  # each argument's defaults for `sample`
        self.names = _PlainNames()
        self.name = self.names.fresh
        self._counts: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
        self._remembered: list[dict[Hashable, Any]] = [{}]  # for each open block
        self._sites = itertools.count(1)

    def var(self, hint: str, dtype: ir.DType) -> ir.Var:
        self.ages[var := self.names.var(hint, dtype)] = len(self.ages)
        return var

    def site(self) -> ir.Site:
        file, _, line = self.line.rpartition(":")
        return ir.Site(next(self._sites), file, int(line))

    def new_key(self, kind: Hashable = None) -> Hashable:
        """Stands for the next thing of a `kind` that is made here, in every attempt."""
        return self.place, kind, next(self._counts[self.place, kind])

    def knows(self, fact: Hashable) -> Any:
        return self.learned.facts.get(fact)

    def learn(self, fact: Hashable, value: Any = True) -> None:
        self.is_stale |= self.knows(fact) != value
        self.learned.facts[fact] = value

    def unroll(self, value: Any, for_host: bool = False) -> None:
        """Has the translation start again, if writing out some loops would make this a constant,
        or with `for_host` a number that the host knows."""
        parts = value if isinstance(value, tuple) else (value,)
        loops = self.host_loops if for_host else self.constant_loops
        kinds, keys = (ir.Var, ir.Load, *[ir.Uniform] * (not for_host)), set()
        for part in (part for part in parts if isinstance(part, Computed)):
            pending, seen = [part.expr], set[ir.Node]()
            while pending:
                new = set(ir.find(pending.pop(), *kinds)) - seen
                pending += [self.definitions[leaf] for leaf in new if leaf in self.definitions]
                seen |= new
            if (leaves := seen - self.definitions.keys()) <= loops.keys():
                keys |= {loops[leaf] for leaf in leaves}
        if not self.is_stale:  # or a bound may be constant only because a placeholder gave it
            for key in keys:
                self.learn((key, "unrolled"))
        if keys:
            raise Retry

    def use_doubles(self) -> None:
        """Python's floats are float32 only for the sake of float32 arguments, or of old devices."""
        if self.precision.is_arbitrary:
            self.learn("doubles")
            raise Retry

    def example(self, value: Any) -> Any:
        """What it is for the arguments at hand, or None if only the device knows."""
        if isinstance(value, Host):
            return formulas.evaluate(value.formula, self._example)
        return None if isinstance(value, Computed) else value

    def decide(self, truth: Any) -> bool:
        """Specialises the translation on what a truth is for the arguments at hand."""
        outcome = bool(self.example(truth))
        if isinstance(truth, Host):
            self.decided[truth.formula] = outcome
        return outcome

    def fail(self, condition: ir.Expr, error: type[Error], text: str) -> None:
        self.emit(ir.If(condition, (Fail(error, f"{self.line}: in {self.function}: {text}"),)))

    def check(self, truth: Any, error: type[Error], text: str) -> None:
        """Raises now if the host knows that it is false, and otherwise has the device look."""
        if isinstance(truth, Computed):
            self.fail(apply("invert", truth.expr), error, text)
        elif not self.decide(truth):
            raise error(text)

    def check_index(self, index: Any, extent: Any, text: str) -> None:
        sides = (ir.Cast(self.lower(side, ir.INDEX), numbers.UINT64) for side in (index, extent))
        self.fail(apply("greater_equal", *sides), BoundsError, text)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """What `compute` gave for the same key, if that is still in scope."""
        for known in self._remembered:
            if key in known:
                return known[key]
        return self._remembered[-1].setdefault(key, compute())

    def forget(self) -> None:
        """For when the statements of this block move into one of their own."""
        self._remembered[-1].clear()

    def emit(self, *statements: ir.Stmt) -> None:
        self.block.extend(statements)

    @contextlib.contextmanager
    def into(self, block: list[ir.Stmt] | None = None) -> Iterator[list[ir.Stmt]]:
        outer, self.block = self.block, [] if block is None else block
        self._remembered.append({})
        try:
            yield self.block
        finally:
            self.block = outer
            self._remembered.pop()

    @contextlib.contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self.into() as block:
            yield
        self.emit(ir.If(self.lower(condition, ir.BOOL), tuple(block)))

    def variable(self, value: Any, hint: str) -> Computed:
        """A new one that can be assigned, and starts as `value`."""
        first = self.computed(value)
        self.mutable.add(var := self.var(hint, first.type.dtype))
        self.emit(ir.Let(var, first.expr))
        return Computed(var, first.type)

    def number_of(self, index: ir.Expr) -> Any:
        """The opposite of `lower`, for an index."""
        if isinstance(index, ir.Uniform) and index in self.meanings:
            return Host(self.meanings[index], INT)
        return int(index.value) if isinstance(index, ir.Const) else Computed(index, WIDE_INT)

    def lower(self, value: Any, dtype: ir.DType) -> ir.Expr:
        """`value` as an expression of `dtype`. A host value is rounded once, here."""
        match number(value):
            case Inexact(as_float=as_float) if dtype.kind == "f":
                return self.lower(as_float, dtype)
            case Computed(expr):
                return cast(expr, dtype)
            case Host(formula, type_):
                if isinstance(formula, formulas.Literal):
                    with contextlib.suppress(RangeError):  # it is due only if this is reached
                        return ir.Const(numbers.convert(formula.value, dtype))
                limits.check_formula(formula)
                if (formula, dtype) not in self.uniforms:
                    hint = self.hints.get(formula) or "_".join(["of", *formulas.mentions(formula)])
                    self.uniforms[formula, dtype] = ir.Uniform(name := self.name(hint), dtype)
                    self.lines[name] = self.line
                    if type_.weak:
                        self.meanings[self.uniforms[formula, dtype]] = formula
                return self.uniforms[formula, dtype]

    def type(self, value: Any) -> Type:
        return number(value).type

    def operand_types(self, values: Sequence[Any], chosen: bool = False) -> tuple[Type, ...]:
        """Where one of them is `chosen`, Python converts none, so a constant need not fit."""
        types = [self.type(value) for value in values]
        if any(isinstance(value, Computed) and value.type in (INT, WIDE_INT) for value in values):
            narrow = (t.dtype.kind in "iu" and t.dtype.itemsize < 4 for t in types)
            self.relies_on_bounds |= UNSIGNED in types or any(narrow)
        checked = (isinstance(v, Host) or (is_literal(v) and not chosen) for v in values)
        operands = map(numbers.Operand, types, map(bounds_of, values), checked)
        return numbers.operand_types(list(operands))

    def computed(self, value: Any) -> Computed:
        """`value` on the device, where a weak float has the kernel's float dtype."""
        type_ = numbers.promote([number(value).type], self.real)
        return Computed(self.lower(value, type_.dtype), type_)

    def hold(self, value: Any, hint: str) -> Any:
        """`value` as it is now, safe from later assignments and stores."""
        match value:
            case tuple():
                limits.check_tuple(value)
                return like(value, (self.hold(item, hint) for item in value))
            case Complex(real, imag):
                return Complex(self.hold(real, hint), self.hold(imag, f"{hint}_imag"))
            case Span(stops, start, step):
                stops, start, step = self.hold((stops, start, step), hint)
                return attrs.evolve(value, stops=stops, start=start, step=step)
            case Host(formula):
                limits.check_formula(formula)
                self.hints.setdefault(formula, hint)
            case Inexact(expr, type_, as_float):
                held = self.hold(Computed(expr, type_), hint)
                return Inexact(held.expr, type_, self.hold(as_float, f"{hint}_float"))
            case Computed(expr):
                if expr in self.mutable or not isinstance(expr, ir.Var | ir.Const | ir.Uniform):
                    var = self.var(hint, expr.dtype)
                    self.emit(ir.Let(var, expr))
                    if expr.dtype == ir.INDEX:
                        self.definitions[var] = expr
                    return attrs.evolve(value, expr=var)
        return value

    def shared(self, value: Any) -> Any:
        """`value`, in a form that is small enough to use twice."""
        if isinstance(value, Computed) and len(list(ir.walk(value.expr))) > _REPEATABLE:
            return self.hold(value, "shared")
        return value

    def apply(self, op: str, *values: Any) -> Any:
        if op == "power":
            values = values[0], numbers.exponent(number(values[0]).type, values[1])
            if bounds_of(values[1])[0] < 0 and numbers.is_python_int(self.type(values[1])):
                values = tuple(map(self.shared, values))
        args = [number(value) for value in values]
        if is_literal(values) and _formulas(args):
            return numbers.compute(op, *values)
        types = tuple(arg.type for arg in args)
        if host := _formulas(args):
            return Host(formulas.Compute(op, host), numbers.resolve(op, types, DOUBLE)[1])
        types = self.operand_types(values, chosen=op in ("maximum", "minimum"))
        dtype, result = numbers.resolve(op, types, self.real)
        if numbers.mixes_signs(op, types):
            mixed = self._compare_mixed if op in numbers.COMPARISONS else self._apply_mixed
            return self.cast(mixed(op, *map(self.shared, values)), result)
        if op == "power" and is_literal(values[1]) and values[1] == 2:
            op, values = "multiply", (self.shared(values[0]),) * 2
        lowered = tuple(self.lower(value, dtype) for value in values)
        applied = ir.Apply(op, lowered, result.dtype)
        if result not in (INT, WIDE_INT):
            return Computed(applied, result)
        if op == "power" and bounds_of(values[1])[0] < 0 and self.type(values[1]).weak:
            base, exponent = values
            fraction = self.apply("power", self.cast(base, FLOAT), exponent)
            whole = self.cast(Computed(applied, result), FLOAT)
            as_float = self.select(self.apply("less", exponent, 0), fraction, whole)
            return Inexact(applied, result, as_float)
        sides = (bounds.Interval(*bounds_of(value)) for value in values)
        low, high, _ = bounds.combine(op, *sides)
        wraps = hull((low, high), numbers.UNBOUNDED) != numbers.UNBOUNDED
        return Computed(applied, result, bounds=numbers.UNBOUNDED if wraps else (low, high))

    def _compare_mixed(self, op: str, *values: Any) -> Any:
        """Compares uint64 with a signed integer exactly, though no dtype holds both."""
        signed = [self.type(value).dtype.kind == "i" for value in values]
        clamped = [self.cast(self.apply("maximum", value, 0), _UINT64) for value in values]
        negative = self.apply("less", values[signed.index(True)], 0)
        if_negative = numbers.compute(op, *(-flag for flag in signed))
        return self.select(negative, if_negative, self.apply(op, *clamped))

    def _apply_mixed(self, op: str, *values: Any) -> Any:
        """Likewise for `//`, `%`, `&`, `max` and `min`. It gives the result's bits as a uint64."""
        a, b = map(self.computed, values)
        signed, unsigned = (a, b) if a.type.dtype.kind == "i" else (b, a)

        def of_magnitudes(op: str) -> Any:
            sizes = (self.apply("absolute", self.cast(value, INT)) for value in (a, b))
            return self.shared(self.apply(op, *(self.cast(size, _UINT64) for size in sizes)))

        plain = of_magnitudes(op)
        if op == "floor_divide":
            inexact = self.apply("not_equal", of_magnitudes("remainder"), 0)
            if_negative = self.apply("negative", self.apply("add", plain, inexact))
        elif op == "remainder":
            floored = self.apply("subtract" if a is signed else "add", self.cast(b, _UINT64), plain)
            if_negative = self.select(self.apply("equal", plain, 0), plain, floored)
        elif op == "bitwise_and":
            if_negative = self.apply(op, self.cast(a, _UINT64), self.cast(b, _UINT64))
        else:
            if_negative = self.cast(unsigned if op == "maximum" else signed, _UINT64)
        return self.select(self.apply("less", signed, 0), if_negative, plain)

    def cast(self, value: Any, to: Type) -> Any:
        """An explicit cast. `to` is weak for `int(v)`, `float(v)` and `bool(v)`."""
        source = number(value)
        if is_literal(value) and isinstance(source, Host):
            return numbers.cast(value, to)
        if isinstance(source, Host):
            type_ = Type(numbers.widened(to.dtype), to.weak)
            unchanged = source.type == Type(to.dtype, to.weak)
            return source if unchanged else Host(formulas.Convert(source.formula, to), type_)
        to = numbers.cast_on_device(source.type, to, self.real)
        rounded = Computed(self.lower(source, to.dtype), to)
        type_ = attrs.evolve(to, dtype=numbers.widened(to.dtype))
        return Computed(self.lower(rounded, type_.dtype), type_, bounds=bounds_of(source))

    def rounded(self, whole: Any) -> Any:
        integer = self.cast(whole, WIDE_INT)
        if not isinstance(whole, Computed):
            return integer
        return Inexact(integer.expr, WIDE_INT, self.apply("add", whole, 0))  # an int has no -0

    def truth(self, value: Any) -> Any:
        if isinstance(value, str | tuple | None):
            return bool(value)
        if isinstance(value, Complex):
            return self.apply("bitwise_or", self.truth(value.real), self.truth(value.imag))
        return value if number(value).type.dtype == ir.BOOL else self.cast(value, TRUTH)

    def index(self, value: Any, role: str) -> Any:
        """`value` as a weak integer."""
        if number(value).type.dtype.kind not in "iu":
            raise DTypeError(f"{role} must be an integer, not {number(value).type}: use int(...)")
        return self.cast(value, WIDE_INT)

    def join(self, a: Type, b: Type, *, what: str = "this") -> Type:
        """The type of a value that is `a` on one path and `b` on another."""
        joined = numbers.promote([a, b], self.real)
        if not joined.weak and any(not t.weak and t != joined for t in (a, b)):
            raise DTypeError(advice.one_dtype(what, a, b))
        return joined

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        """One of two numbers or tuples, both of which are safe to evaluate."""
        if is_literal(condition):
            return then if condition else otherwise
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
            condition = self.shared(condition)
            pairs = zip(then, otherwise, strict=True)
            return like(then, (self.select(condition, *pair) for pair in pairs))
        args = [number(value) for value in (condition, then, otherwise)]
        type_ = self.join(*self.operand_types((then, otherwise), chosen=not _formulas(args)))
        if _formulas(args):
            type_ = numbers.promote([type_], DOUBLE)
            arms = [number(self.cast(arm, type_)) for arm in (then, otherwise)]
            return Host(formulas.Choose(*_formulas([args[0], *arms])), type_)
        lowered = (self.lower(arm, type_.dtype) for arm in args[1:])
        chosen = ir.Select(self.lower(condition, ir.BOOL), *lowered)
        return Computed(chosen, type_, bounds=hull(bounds_of(then), bounds_of(otherwise)))


def _formulas(args: list[Number]) -> tuple[Formula, ...]:
    """The formulas of `args` if all are on the host, else none."""
    host = tuple(arg.formula for arg in args if isinstance(arg, Host))
    return host if len(host) == len(args) else ()
