"""Generators and comprehensions: reductions where they can be, and otherwise written out."""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import complex_numbers, iteration, numbers
from accel_sdk.frontend.arrays.nest import positions
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.frame import Frame
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, Span

Generator = ast.GeneratorExp | ast.ListComp
OPS = {"sum": "add", "max": "maximum", "min": "minimum", "argmax": "argmax", "argmin": "argmin"}
OPS |= {"any": "maximum", "all": "minimum"}
"""The functions that take a generator of any length, with the `op` of their `Reduce`."""


def _bound(f: Frame, clause: ast.comprehension, over: Any, what: str) -> Iterator[None]:
    """Binds the clause's target to each item in turn."""
    outer, copies = f.names, f.copies
    with f.at(clause.iter):
        items = iteration.items(f.w, over, what)
    for n, item in enumerate(items):
        f.names, f.copies = dict(outer), (*copies, n)
        f.bind_target(clause.target, item)
        yield
    f.names, f.copies = outer, copies


def written_out(f: Frame, node: Generator, n: int = 0) -> list[Any]:
    if n == len(node.generators):
        return [f.b.hold(f.value(node.elt), "item")]
    clause, items = node.generators[n], []
    for _ in _bound(f, clause, f.value(clause.iter), "a list comprehension"):
        for test in clause.ifs:
            if isinstance(holds := f.test(test), Computed):
                with f.at(test):
                    raise Refusal(
                        "a list must have a constant length, so this `if` cannot depend on data: "
                        "select with a mask, as in `x[x > 0]`"
                    )
            if not f.b.decide(holds):
                break
        else:
            items += written_out(f, node, n + 1)
    return items


class _Reduction:
    """Of one number in each of the generator's items: a row and a complex number have several."""

    def __init__(self, f: Frame, name: str, node: Generator, number: int) -> None:
        self.f, self.b, self.name, self.node, self.number = f, f.b, name, node, number
        self.op = OPS[name]
        self.count = 1
        self.rebuild: Callable[[list[Any]], Any] = lambda numbers: numbers[0]

    def term(self) -> Any:
        f, b, w = self.f, self.b, self.f.w
        if self.name in ("any", "all"):
            return b.cast(f.test(self.node.elt), numbers.TRUTH)
        item: Any = f.value(self.node.elt)
        if self.op != "add" or not isinstance(item, ArrayValue | Complex):
            return item
        shape = w.sizes.constants(item.shape) if isinstance(item, ArrayValue) else ()
        if shape is None:
            raise Refusal("these terms are large arrays: add them with `+=` in a loop")
        items = [*map(item.read, positions(shape))] if isinstance(item, ArrayValue) else [item]
        width = len(complex_numbers.parts(items[0]))

        def rebuild(found: list[Any]) -> Any:
            sums = [
                complex_numbers.joined(found[n : n + width]) for n in range(0, self.count, width)
            ]
            return w.listed(shape, complex_numbers.dtype_of(b, sums[0]), sums) if shape else sums[0]

        self.count, self.rebuild = len(items) * width, rebuild
        return complex_numbers.parts(items[self.number // width])[self.number % width]

    def typed(self, item: Any) -> numbers.Type:
        type_ = numbers.promote([self.b.type(item)], self.b.real)
        return numbers.sum_type(type_) if self.op == "add" else type_

    def filtered(self, n: int, use: Callable[[Any], None]) -> None:
        """Passes on what the rest of the clauses give, under the conditions of the nth."""
        f, b = self.f, self.b

        def under(tests: list[ast.expr]) -> None:
            if not tests:
                is_last = n + 1 == len(self.node.generators)
                return use(self.term() if is_last else self.clause(n + 1, "part"))
            with b.when(f.test(tests[0])):
                under(tests[1:])

        under(self.node.generators[n].ifs)

    def clause(self, n: int, hint: str) -> Any:
        f, b, clause = self.f, self.b, self.node.generators[n]
        searches = self.op not in ir.PRIMITIVES
        with f.at(clause.iter):
            over = iteration.iterable(f.w, f.value(clause.iter))
        is_one = isinstance(over, tuple) or len(over.stops) == 1
        if searches and (len(self.node.generators) > 1 or clause.ifs or not is_one):
            raise Refusal(f"`{self.op}` takes one loop over one axis, with no `if`")
        if not isinstance(over, Span) or b.knows((f.key(clause, ""), "unrolled")):
            return self.folded(n, over)
        outer, types = dict(f.names), []

        def give(item: Any) -> None:
            types.append(self.typed(item))
            b.emit(ir.Yield(b.lower(item, types[0].dtype)))

        axes, target = f.open_loop(clause, over)
        with f.w.nest.inside("reduction", axes) as body:
            f.bind_target(clause.target, target())
            self.filtered(n, give)
        f.names, result = outer, numbers.WIDE_INT if searches else types[0]
        var = b.var(hint, result.dtype)
        b.emit(ir.Reduce(var, self.op, types[0].dtype, axes, tuple(body)))
        return Computed(var, result)

    def folded(self, n: int, over: Any) -> Any:
        """A term under a condition is a variable, which starts as the reduction's identity."""
        f, b, clause, terms = self.f, self.b, self.node.generators[n], list[Any]()
        is_conditional = bool(clause.ifs)
        for _ in _bound(f, clause, over, "this generator"):
            if not is_conditional:
                self.filtered(n, lambda item: terms.append(b.hold(item, "term")))
                continue
            before: list[ir.Stmt] = []

            def give(item: Any, before: list[ir.Stmt] = before) -> None:
                type_ = self.typed(item)
                with b.into(before):
                    own = b.variable(ir.identity(self.op, type_.dtype), "term")
                terms.append(Computed(own.expr, type_))
                b.emit(ir.Assign(own.expr, b.lower(item, type_.dtype)))  # type: ignore[arg-type]

            with b.into() as block:
                self.filtered(n, give)
            b.emit(*before, *block)
        if self.op not in ir.PRIMITIVES:
            found = f.w.run(getattr(np, self.op), tuple(terms))
            return b.cast(found, numbers.WIDE_INT)
        if self.name in ("any", "all"):
            return functools.reduce(functools.partial(b.apply, self.op), terms, self.name == "all")
        return f.w.run({"add": sum, "maximum": max, "minimum": min}[self.op], tuple(terms))


def reduced(f: Frame, name: str, node: Generator, hint: str) -> Any:
    first = _Reduction(f, name, node, 0)
    found = [first.clause(0, hint)]
    found += (_Reduction(f, name, node, n).clause(0, hint) for n in range(1, first.count))
    return first.rebuild(found)
