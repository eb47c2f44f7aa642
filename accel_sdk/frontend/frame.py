"""One call of a function as it is being translated: its names, and where errors point."""

import abc
import ast
import contextlib
import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import Error, KernelError, ShapeError
from accel_sdk.frontend import iteration, numbers
from accel_sdk.frontend.arrays import creation
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue, Complex, Listed, like
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.merge import Merge
from accel_sdk.frontend.printing import Printer
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.symbolic import Host, Span
from accel_sdk.ir.analysis.cost import is_on_host

_UNCHANGING = (np.dtype, np.finfo, np.iinfo, str)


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

    workspace: Workspace
    printer: Printer
    watched: list[tuple[functools.partial[Any], Any]] = attrs.Factory(list)
    requirements: list[Requirement] = attrs.Factory(list)
    constants: dict[int, tuple[Any, ArrayValue]] = attrs.Factory(dict)  # global arrays, by `id`
    ruled: set[Any] = attrs.Factory(set)  # the functions whose own rule is being applied
    reached: Any = True  # whether no early `return` has been taken, as far as the host knows
    terms: int = 0
    depth: int = 0  # of calls
    located: BaseException | None = None


@attrs.frozen(eq=False)
class Closure:
    """A function that a kernel defines. It sees its `frame`'s names as they are at each call."""

    source: Source
    frame: "Frame"
    defaults: tuple[Any, ...]


def contents(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.dtype.str, array.shape, array.tobytes()


class Frame(abc.ABC):
    """`path` stands for the chain of calls that led to it."""

    def __init__(self, context: Context, source: Source, path: Hashable) -> None:
        self.context, self.w, self.b = context, context.workspace, context.workspace.b
        self.source, self.path, self.began = source, path, self.w.nest.now()
        self.names: dict[str, Any] = {}
        self.outer: Frame | None = None  # in which a closure was defined
        self.has_returned = False
        self.copies: tuple[int, ...] = ()  # which iteration this is, of each loop that is unrolled
        self.root: tuple[ast.AST | None, str] = None, ""  # a statement's value, and its name

    @abc.abstractmethod
    def value(self, node: ast.expr) -> Any: ...

    @abc.abstractmethod
    def test(self, node: ast.expr) -> Any: ...

    @abc.abstractmethod
    def inline(
        self, helper: Source, arguments: dict[str, Any], outer: "Frame | None" = None
    ) -> Any: ...

    @abc.abstractmethod
    def bind_target(self, target: ast.expr, value: Any) -> None:
        """Binds a generator's variables."""

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Points errors at `node`, unless they already point somewhere."""
        b, is_authors = self.b, not (self.source.is_builtin and self.path)
        outer, b.place, b.calls = (b.line, b.function, b.place, b.calls), self.key(node, ""), self
        if is_authors:
            b.line, b.function = (
                f"{self.source.file}:{getattr(node, 'lineno', 1)}",
                self.source.name,
            )
        try:
            yield
        except (Refusal, Error) as error:
            if error is self.context.located or not is_authors:
                raise
            kind = KernelError if isinstance(error, Refusal) else type(error)
            self.context.located = kind(self.source.locate(node, str(error)))
            raise self.context.located from None
        finally:
            b.line, b.function, b.place, b.calls = outer

    def key(self, node: ast.AST, name: str) -> Hashable:
        """Stands for a name at one place, in every attempt at the translation."""
        return self.path, self.copies, node, name

    def merge(self, node: ast.AST, name: str, began: int) -> Merge:
        return Merge(self.w, self.key(node, name), name, began)

    def settled(self, node: ast.AST, condition: Any) -> Any:
        """A branch's condition, as a constant if the translation is specialised on it."""
        is_special = self.source.is_library or self.b.knows((self.key(node, ""), "specialised"))
        return self.b.decide(condition) if is_special and isinstance(condition, Host) else condition

    @contextlib.contextmanager
    def branching(self, node: ast.AST, condition: Any) -> Iterator[None]:
        """Arms that work on whole arrays may need different shapes, so only one is translated."""
        before, key = self.w.operations, (self.key(node, ""), "specialised")
        try:
            yield
        except (Refusal, Error, Retry) as error:
            before -= isinstance(error, ShapeError)
            if not isinstance(condition, Host) or self.w.operations == before:
                raise
        if isinstance(condition, Host) and self.w.operations != before:
            self.b.learn(key)
            raise Retry

    def open_loop(self, node: Any, span: Span) -> tuple[tuple[ir.Range, ...], Callable[[], Any]]:
        """For a loop or a generator's clause."""
        hints = [name.id for name in ast.walk(node.target) if isinstance(name, ast.Name)]
        if len(hints) != len(span.stops) or (span.item and len(hints) == 1):
            hints = [f"{(hints or ['i'])[0]}{axis}" for axis in range(len(span.stops))]
        axes, target = iteration.open_loop(self.b, span, hints)
        keys: dict[ir.Node, Hashable] = {axis.index: self.key(node, "") for axis in axes}
        if not span.parallel and all(map(is_on_host, axes)):
            self.b.host_loops |= keys
            if iteration.constant_shape(self.w, span) is not None:
                self.b.constant_loops |= keys
        return axes, target

    def watch(self, read: functools.partial[Any]) -> Any:
        """Reads something from outside the kernel. If it changes, the kernel is translated anew."""
        try:
            value = read()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"this cannot be read: {error}") from None
        if not self.source.is_library:
            if not (read.func is getattr and isinstance(read.args[0], _UNCHANGING)):
                self.context.watched.append((read, value))
        if not numbers.is_number(value) or isinstance(value, enum.Enum):
            return value
        return numbers.cast(value, numbers.type_of(value))

    def imported(self, value: Any) -> Any:
        """A value from outside the kernel, in the form that its own have."""
        if isinstance(value, complex | np.complexfloating):
            return Complex(value.real, value.imag)
        if type(value) is list:
            return self.imported(Listed(self.watch(functools.partial(tuple, value))))
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            if id(value) not in self.context.constants:
                self.watch(functools.partial(contents, value))
                self.context.constants[id(value)] = value, creation.constant(self.w, value)
            return self.context.constants[id(value)][1]
        if isinstance(value, tuple):
            items = [*map(self.imported, value)]
            return value if all(map(operator.is_, items, value)) else like(value, items)
        return value
