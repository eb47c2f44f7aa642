"""Runs passes in order, and verifies or prints the IR after each when that is asked for."""

import contextlib
import fnmatch
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import attrs

from accel_sdk import ir
from accel_sdk.ir.text import show
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.ir.verify import InvalidIRError, verify, verify_body
from accel_sdk.passes.names import Names


@attrs.frozen(kw_only=True)
class Context:
    """What a pass over one stage of a kernel is told. A schedule adds what it knows of a device."""

    kernel: str
    names: Names
    given: Sequence[ir.Array | ir.Var]  # what the stage may use without declaring it


C = TypeVar("C", bound=Context)

Pass: TypeAlias = Callable[[ir.Body, C], ir.Body]

_verifying = ContextVar("verifying", default=False)


def rewrites(kind: Any) -> Callable[[Callable[[Any, C], Any]], Pass[C]]:
    """Makes a pass of a rule for each statement of one `kind` or a union, innermost first.

    The rule returns a statement or a body to put in its place, or None to leave it.
    """

    def decorate(rule: Callable[[Any, C], Any]) -> Pass[C]:
        @functools.wraps(rule)
        def apply(body: ir.Body, context: C) -> ir.Body:
            return rewrite_statements(body, kind, lambda statement: rule(statement, context))

        return apply

    return decorate


@contextlib.contextmanager
def verifying() -> Iterator[None]:
    """Verifies what is compiled meanwhile, as `$ACCEL_VERIFY_IR` does for all."""
    token = _verifying.set(True)
    try:
        yield
    finally:
        _verifying.reset(token)


def _inspect(kernel: str, step: str, tree: ir.Program | ir.Body, check: Callable[[], None]) -> None:
    if (pattern := os.environ.get("ACCEL_DUMP_IR")) and fnmatch.fnmatchcase(kernel, pattern):
        print(f"# {kernel}, after {step}\n{show(tree)}\n", file=sys.stderr)
    if _verifying.get() or os.environ.get("ACCEL_VERIFY_IR"):
        try:
            check()
        except InvalidIRError as error:
            raise InvalidIRError(f"{kernel}, after {step}: {error}") from None


def checked(program: ir.Program, step: str) -> ir.Program:
    """`program`, which `step` has just made."""
    _inspect(program.name, step, program, lambda: verify(program))
    return program


def run_on_program(
    passes: Iterable[Callable[[ir.Program], ir.Program]], program: ir.Program
) -> ir.Program:
    for each in passes:
        if (result := each(program)).body is not program.body:
            program = checked(result, each.__name__)
    return program


def run_on_loops(passes: Iterable[Pass[Context]], program: ir.Program, names: Names) -> ir.Program:
    context = Context(kernel=program.name, names=names, given=program.arrays)
    return attrs.evolve(program, body=run(passes, program.body, context, "the program's passes"))


def run(passes: Iterable[Pass[C]], body: ir.Body, context: C, after: str = "split") -> ir.Body:
    """A pass that has nothing to do returns the very body that it was given."""

    def check() -> None:
        verify_body(body, context.given)

    _inspect(context.kernel, after, body, check)
    for each in passes:
        before, body = body, each(body, context)
        if body is not before:
            _inspect(context.kernel, each.__name__, body, check)
    return body
