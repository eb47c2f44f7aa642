"""A function's syntax tree, the names it sees, and errors that point into it."""

import ast
import builtins
import functools
import inspect
import linecache
import os
import time
import tokenize
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from accel_sdk.errors import ArgumentError, KernelError
from accel_sdk.frontend import typed_source
from accel_sdk.frontend.liveness import Liveness
from accel_sdk.frontend.syntax import assigned_names

MISSING: Any = object()
RESULT = "return"  # stands for a helper's result among its locals: no variable can be so named
_STARTED = time.time()


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise ArgumentError(f"expected a function written with `def`, not {function!r}")
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        self.signature = inspect.signature(function)
        # Read now, parse later: the file may be edited while the program runs.
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)
        if not self._lines or self.file in ("<string>", "<stdin>"):  # names that many texts share
            self._lines = typed_source.lines_of(function)
        self._maybe_edited = os.path.isfile(self.file) and os.path.getctime(self.file) > _STARTED

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        first = (code := self.function.__code__).co_firstlineno
        if self._maybe_edited and not typed_source.compiles_to("".join(self._lines), code):
            raise KernelError(
                f"{self.file} has been edited since it was imported, so it does not hold the "
                f"source of {self.name}: reload the module, or restart Python"
            )
        try:
            text = "".join(inspect.getblock(self._lines[first - 1 :]))
            indented = text[:1].isspace()  # wrapped, as dedenting it would move the columns
            module = ast.parse("if 1:\n" + text if indented else text)
        except (SyntaxError, tokenize.TokenError):  # the file has changed since it was imported
            module = ast.parse("")
        except (RecursionError, MemoryError):
            raise KernelError(f"{self.name} is nested too deeply: split it up") from None
        tree = next((node for node in ast.walk(module) if hasattr(node, "decorator_list")), None)
        if tree is None or getattr(tree, "name", None) != code.co_name:
            raise KernelError(
                f"cannot read the source of {self.name}, which was defined in {self.file}: "
                "Python has not kept it, as when a program is piped in. Define kernels in a file "
                "or a notebook, at a terminal's prompt, or with `python -c` or `python < file`"
            )
        ast.increment_lineno(module, first - 1 - indented)
        if not isinstance(tree, ast.FunctionDef):
            raise self.error(tree, "kernels and helpers are plain functions: remove `async`")
        if extra := tree.args.vararg or tree.args.kwarg:
            raise self.error(extra, "name each parameter: `*args` and `**kwargs` are not supported")
        return tree

    def lookup(self, name: str) -> Any:
        """The current value of a closure variable, global or builtin, or `MISSING`."""
        function, free = self.function, self.function.__code__.co_freevars
        if name in free and function.__closure__:
            try:
                return function.__closure__[free.index(name)].cell_contents
            except ValueError:
                return MISSING
        return function.__globals__.get(name, getattr(builtins, name, MISSING))

    @functools.cached_property
    def locals(self) -> set[str]:
        return assigned_names(self.tree.body)

    @functools.cached_property
    def varying(self) -> set[str]:
        """The locals that are assigned in more than one block, and so may depend on data."""
        parameters = {name: {id(self.tree.body)} for name in self.signature.parameters}
        blocks = defaultdict(set, parameters)
        for block in _blocks(self.tree):
            for statement in block:
                if isinstance(statement, ast.Return):
                    blocks[RESULT].add(id(block))
                elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
                    for name in assigned_names([statement]):
                        blocks[name].add(id(block))
        return {name for name, places in blocks.items() if len(places) > 1}

    @functools.cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.tree)

    @functools.cached_property
    def is_library(self) -> bool:
        """Whether it is one of the routines that stand for NumPy's functions."""
        return str(self.function.__module__).startswith("accel_sdk.frontend.arrays.")

    @functools.cached_property
    def is_builtin(self) -> bool:
        """Whether it is part of the language, so that its errors are the caller's."""
        return str(self.function.__module__).startswith("accel_sdk.frontend.")

    def locate(self, node: Any, message: str) -> str:
        """`message`, under the file and line, and over the text with carets below `node`."""
        line = self._lines[node.lineno - 1].rstrip().encode()  # columns count UTF-8 bytes
        end = node.end_col_offset if node.end_lineno == node.lineno else len(line)
        before, marked = line[: node.col_offset].decode().lstrip(), line[node.col_offset : end]
        return (
            f"{self.file}:{node.lineno}: in {self.name}: {message}\n"
            f"    {line.decode().lstrip()}\n"
            f"    {' ' * len(before)}{'^' * len(marked.decode())}"
        )

    def error(self, node: ast.AST, message: str) -> KernelError:
        return KernelError(self.locate(node, message))


class Nested(Source):
    """A function or a lambda that is defined inside another."""

    def __init__(self, outer: Source, node: ast.FunctionDef | ast.Lambda) -> None:
        vars(self).update({name: vars(outer)[name] for name in ("function", "file", "_lines")})
        self.name, args = getattr(node, "name", outer.name), node.args
        if any([args.vararg, args.kwarg, args.kwonlyargs, getattr(node, "decorator_list", None)]):
            raise self.error(
                node,
                "a function inside a kernel cannot have a decorator, `*args`, `**kwargs` or "
                "keyword-only parameters",
            )
        if isinstance(node, ast.Lambda):
            made: Any = ast.parse("def _(): return").body[0]
            made.args, made.body[0].value = args, node.body
            ast.copy_location(made.body[0], node.body)
            node = ast.copy_location(made, node)
        self.tree = node
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = (each.arg for each in (*args.posonlyargs, *args.args))
        self.signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])


nested = functools.lru_cache(1024)(Nested)


def _blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.If | ast.For | ast.While):
            yield node.body
            yield getattr(node, "orelse", [])
