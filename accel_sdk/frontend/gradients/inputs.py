"""What a gradient is taken by. Each input gets a name of its own, apart from its other uses."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import attrs

from accel_sdk import ir
from accel_sdk.errors import DTypeError
from accel_sdk.frontend import formulas, limits, numbers
from accel_sdk.frontend.arrays import elementwise
from accel_sdk.frontend.arrays.nest import is_small, positions
from accel_sdk.frontend.arrays.values import Stored
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue, like
from accel_sdk.frontend.gradients import rules, scalars, values
from accel_sdk.frontend.gradients.code import Place, Writer, empty_sum
from accel_sdk.frontend.numbers import widened
from accel_sdk.frontend.symbolic import Computed, Host, describe, number
from accel_sdk.ir.checks import UNNAMED
from accel_sdk.ir.markers import Clear


class Input(NamedTuple):
    value: Any  # that the function is given
    gradient: Callable[[], Any]  # for after the reverse sweep


class Destination(NamedTuple):
    """An argument that takes a gradient."""

    array: Any
    adds: bool


class Inputs:
    def __init__(self, out: Writer) -> None:
        self.out, self.w, self.b = out, out.w, out.w.b
        self.opening: list[ir.Stmt] = []  # declares the inputs and their adjoints
        self.adjoints: dict[Any, Place] = {}
        self.aliases: dict[ir.Array, ir.Array] = {}  # the arrays that inputs stand for
        self._marks: list[formulas.Marked] = []
        self._uniforms: dict[ir.Uniform, formulas.Formula] = {}

    def add(self, value: Any, name: str, into: Destination | None = None) -> Input:
        if not isinstance(value, tuple) and values.kind(self.w, value) != "f":
            own = f"an array of {value.dtype}" if isinstance(value, ArrayValue) else describe(value)
            raise DTypeError(
                f"a gradient can be taken only with respect to real floats, but `{name}` is {own}"
            )
        if isinstance(value, ArrayValue):
            return self._array(value, name.replace(".", "_"), into)
        if not isinstance(value, tuple):
            return self._scalar(value, name.replace(".", "_"))
        parts = [
            self.add(item, name)
            if isinstance(item, tuple) or values.kind(self.w, item) in ("f", "c")
            else Input(item, lambda: None)
            for item in value
        ]
        given = like(value, (part.value for part in parts))
        return Input(given, lambda: like(value, (part.gradient() for part in parts)))

    def _adjoint(self, primal: ir.Var | ir.Uniform) -> Computed:
        if primal not in self.adjoints:
            first = empty_sum(widened(primal.dtype))
            self.adjoints[primal] = self.out.variable(self.opening, f"d{primal.name}", first)
        var: Any = self.adjoints[primal]
        return Computed(var, numbers.Type(var.dtype))

    def _scalar(self, value: Any, hint: str) -> Input:
        b, key = self.b, self.b.new_key("on the device")
        if isinstance(value := b.computed(value) if b.knows(key) else value, Computed):
            adjoint = self._adjoint(var := self.out.let(self.opening, hint, value.expr))
            return Input(Computed(var, value.type), lambda: b.apply("add", adjoint, 0))
        host: Any = number(value)
        self._marks.append(mark := formulas.Marked(host.formula, b.name("mark")))
        type_ = numbers.Type(widened(numbers.promote([host.type], b.real).dtype))

        def gradient() -> Any:
            total: Any = b.computed(type_.dtype.type(0))
            for uniform, slope in self._slopes(mark, key):
                g = rules.OnDevice(self._adjoint(uniform).expr)
                share = g * rules.OnDevice(b.lower(Host(slope, numbers.FLOAT), g.value.dtype))
                own = Computed(rules.kept_at_zero(share, g).value, numbers.Type(g.value.dtype))
                total = b.hold(b.apply("add", total, b.cast(own, type_)), "gradient")
            return total

        return Input(Host(mark, host.type), gradient)

    def _slopes(
        self, mark: formulas.Marked, key: Hashable
    ) -> Iterator[tuple[ir.Uniform, formulas.Formula]]:
        """If one is too large for the host, the next attempt has the device follow this scalar."""
        for uniform, formula in self._uniforms.items():
            if scalars.reaches(formula, mark):
                try:
                    limits.check_formula(slope := scalars.slope(formula, mark))
                except limits.Refusal:
                    self.b.learn(key)
                    raise Retry from None
                yield uniform, slope

    def add_uniforms(self, body: ir.Body) -> None:
        """Those that the host computes from a scalar input are the inputs that the device sees."""
        used = {uniform for uniform in ir.find(body, ir.Uniform) if uniform.dtype.kind == "f"}
        for (formula, _), uniform in self.b.uniforms.items():
            if uniform in used and self.reach(formula):
                self._uniforms[uniform] = formula
                self._adjoint(uniform)

    def reach(self, formula: formulas.Formula) -> bool:
        return any(scalars.reaches(formula, mark) for mark in self._marks)

    def _array(self, value: Any, hint: str, into: Destination | None) -> Input:
        w, b = self.w, self.b
        shape = w.sizes.constants(value.shape) if self.out.depth else value.shape
        if shape is not None and is_small(shape):
            with b.into(self.opening):
                items = [self._scalar(b.computed(value.read(at)), hint) for at in positions(shape)]
            given = w.listed(shape, value.dtype, [item.value for item in items])
            return Input(given, lambda: w.listed(shape, value.dtype, [x.gradient() for x in items]))
        name, dtype, w.hint = value.name, widened(value.dtype), f"d{hint}"
        with b.into(self.opening):
            if type(value) is not Stored or value.prefix or value.array.space != "argument":
                value = w.fill(w.allocate(value.shape, value.dtype), value.read)
            if into and type(into.array) is Stored and into.array.dtype == dtype:
                gradient = into.array
            else:
                into, room = None, self.out.shape(value.array)
                gradient = w.allocate(value.shape, dtype, capacity=room)
            b.emit(*([] if into and into.adds else [Clear(gradient.array)]))
        w.hint, own = UNNAMED, self._alias(value, name)
        self.adjoints[own.array] = gradient.array
        if dtype == value.dtype:
            return Input(own, lambda: gradient)
        return Input(own, lambda: elementwise.cast(w, gradient, value.dtype))

    def _alias(self, value: Stored, name: str) -> Stored:
        b, array = self.b, value.array
        alias = attrs.evolve(array, name=b.name(f"{array.name} input"))
        own = Stored(self.w.nest, alias, value.shape, value.dtype)
        own.name, own.exact, self.aliases[alias] = name, value.exact, array
        if array.name in b.sampling:
            b.sampling[alias.name] = b.sampling[array.name]
        return own
