"""Writes nested statements in the order in which they read."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import TRUE, Term, address, count, expr
from accel_sdk.codegen.nodes import SCRATCH, Buffer, Counted, Do, Hint, Routine, View, While
from accel_sdk.passes.names import Names


class Builder:
    def __init__(self, names: Names) -> None:
        self.names = names
        self._block: list[Any] = []

    @property
    def body(self) -> ir.Body:
        return tuple(self._block)

    def emit(self, *statements: Any) -> None:
        self._block += statements

    def let(self, hint: str, value: Term) -> ir.Var:
        var = self.names.var(hint, expr(value).dtype)
        self.emit(ir.Let(var, expr(value)))
        return var

    def extents(self, axes: Sequence[ir.Range]) -> list[ir.Var]:
        return [self.let(f"{axis.index.name} count", count(axis)) for axis in axes]

    def assign(self, var: ir.Var, value: Term) -> None:
        self.emit(ir.Assign(var, expr(value)))

    def store(self, element: ir.Load, value: ir.Expr) -> None:
        self.emit(ir.Store(element.array, element.index, value))

    def call(self, define: Callable[..., str], options: tuple[Any, ...], *args: Term) -> None:
        """Calls the routine that `define` makes of `options`."""
        self.emit(Do(Routine(functools.partial(define, *options), tuple(map(expr, args)))))

    def buffer(self, hint: str, dtype: ir.DType, *shape: int, **details: Any) -> ir.Array:
        self.emit(Buffer(array := self.names.array(hint, dtype, *shape), **details))
        return array

    def view(self, hint: str, dtype: ir.DType, start: ir.Expr, *strides: Term) -> ir.Array:
        """Declares an array at the address `start`, with `strides` before a last one of 1."""
        shape = (ir.index(0),) * (len(strides) + 1)  # nothing reads it
        array = ir.Array(self.names.fresh(hint), dtype, shape, len(strides), "scratch")
        self.emit(View(array, start, tuple(map(expr, (*strides, 1)))))
        return array

    def scratch(self, hint: str, dtype: ir.DType, offset: Term, *strides: Term) -> ir.Array:
        """A `view` of scratch memory, from byte `offset` on."""
        return self.view(hint, dtype, address(SCRATCH, offset), *strides)

    @contextlib.contextmanager
    def nested(self, make: Callable[[ir.Body], Any]) -> Iterator[None]:
        """Emits `make` of what is emitted meanwhile: a statement, or a body."""
        outer, self._block = self._block, []
        yield
        inner, self._block = self.body, outer
        self._block += made if isinstance(made := make(inner), tuple) else [made]

    def copied(self) -> contextlib.AbstractContextManager[None]:
        """What is declared meanwhile gets new names, so the same body may be emitted again."""
        return self.nested(self.names.copy)

    def when(self, condition: ir.Expr) -> contextlib.AbstractContextManager[None]:
        if condition == TRUE:
            return contextlib.nullcontext()
        return self.nested(lambda body: ir.If(condition, body))

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        """The other arm of the `when` that has just ended."""
        branch: ir.If = self._block.pop()
        return self.nested(lambda body: ir.If(branch.condition, branch.then, body))

    def labelled(self, label: str) -> contextlib.AbstractContextManager[None]:
        return self.nested(lambda body: ir.Block(label, body))

    def repeat(self, condition: ir.Expr) -> contextlib.AbstractContextManager[None]:
        return self.nested(lambda body: While(condition, body))

    @contextlib.contextmanager
    def loop(
        self, index: str | ir.Var, start: Term, stop: Term, step: Term = 1, hint: Hint | None = None
    ) -> Iterator[ir.Var]:
        var = self.names.var(index) if isinstance(index, str) else index
        axis = ir.Range(var, expr(start), expr(stop))
        with self.nested(lambda body: Counted(axis, body, expr(step), hint)):
            yield var
