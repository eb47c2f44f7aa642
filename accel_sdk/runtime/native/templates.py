"""Renders hand-written source, and traces the lines of the result back to their templates."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, TypeAlias

import jinja2
import jinja2.ext
import numpy as np
from jinja2.lexer import Token, TokenStream

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, CompileError, Error, UsageError

Includes: TypeAlias = Iterable[str | os.PathLike[str]] | Mapping[str, str]
Place: TypeAlias = tuple[str, int]  # a template's name, and a line of it

_MARK = re.compile("\0([^\0]*)\0(\\d+)\0")
_C_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)


class _Marks(jinja2.ext.Extension):
    """Puts its own place before each line of a template's text."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type in ("data", "variable_begin"):
                lines = token.value.split("\n") if token.type == "data" else [""]
                marked = (f"\0{stream.name}\0{n}\0{x}" for n, x in enumerate(lines, token.lineno))
                yield Token(token.lineno, "data", "\n".join(marked))
            if token.type != "data":
                yield token


class _Environment(jinja2.Environment):
    def compile(self, source: Any, name: Any = None, *_: Any, **__: Any) -> Any:
        return _compiled(source, name, bool(self.extensions))


@functools.lru_cache(256)
def _compiled(source: str, name: str, marked: bool) -> CodeType:
    """Compiling a template takes far longer than rendering it."""
    # With a context to pass, Jinja leaves `finalize` to the environment that renders.
    finalize = jinja2.pass_context(lambda _, value: value)
    environment = jinja2.Environment(extensions=[_Marks] * marked, finalize=finalize)
    return environment.compile(source, name, name)


class Rendering:
    """`text` is `source` with its values filled in, and with all that it includes."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        includes: Includes,
        values: Mapping[str, Any],
        type_name: Callable[[ir.DType], str],
    ) -> None:
        self._values, self._type_name = values, type_name
        if isinstance(includes, str | os.PathLike):
            includes = [includes]
        self._texts = dict(includes) if isinstance(includes, Mapping) else {}
        folders = [] if isinstance(includes, Mapping) else list(includes)
        if isinstance(source, os.PathLike):
            self._name, text = os.fspath(source), _read(Path(source))
            folders.insert(0, Path(source).parent)
        elif isinstance(source, str):
            if re.fullmatch(r"[^\s;{}]*\.\w+", source):
                raise ArgumentError(f"a string is source text: for a file, pass Path({source!r})")
            self._name, text = "<source>", source
        else:
            raise ArgumentError(f"source is a string or a Path, not a {type(source).__name__}")
        self._texts[self._name], self._folders = text, folders
        try:
            self._rendered = self._render(marked=False).split("\n")
        except Exception as error:
            raise self._explained(error) from None
        self.text = "\n".join(line for _, line in self._expand(self._name, self._rendered, set()))

    def _load(self, name: str) -> str | None:
        if name not in self._texts:
            paths = (Path(folder, name) for folder in self._folders)
            if found := next(filter(Path.is_file, paths), None):
                self._texts[name] = _read(found)
        return self._texts.get(name)

    def _spell(self, _: object, value: Any) -> Any:
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        if isinstance(value, float | np.floating) and not np.isfinite(value):
            return f"({0 if np.isnan(value) else np.sign(value):.1f}f / 0.0f)"  # NVRTC has no NAN
        is_type = isinstance(value, type) and issubclass(value, np.generic)
        return self._type_name(np.dtype(value)) if is_type or isinstance(value, np.dtype) else value

    def _render(self, marked: bool) -> str:
        environment = _Environment(
            loader=jinja2.FunctionLoader(self._load),
            undefined=jinja2.StrictUndefined,
            extensions=[_Marks] * marked,
            finalize=jinja2.pass_context(functools.partial(self._spell)),
        )
        environment.globals.update(self._values)  # so that imported macros see them too
        return environment.get_template(self._name).render()

    def _expand(self, name: str, lines: list[str], done: set[str]) -> Iterator[tuple[Place, str]]:
        """Inlines each `#include "file"` that it can find, so that the cache sees a file change."""
        for number, line in enumerate(lines, 1):
            match = _C_INCLUDE.match(line)
            if not match or (text := self._load(match[1])) is None:
                yield (name, number), line
            elif match[1] not in done:
                plain, once = _PRAGMA_ONCE.subn("", text)
                done.add(match[1])
                yield from self._expand(match[1], plain.split("\n"), done)
                if not once:
                    done.remove(match[1])

    @functools.cached_property
    def _places(self) -> list[Place | None]:
        """Marks could change what a filter gives, so they get a rendering of their own."""
        try:
            marked = self._render(marked=True).split("\n")
        except Exception:
            marked = []
        origins: list[Place] = []
        for line in marked if len(marked) == len(self._rendered) else ():
            place, parts = origins[-1] if origins else (self._name, 1), _MARK.split(line)
            for name, number, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
                place = name, int(number)
                if text.strip():
                    break
            origins.append(place)
        return [
            (name, number) if name != self._name else origins[number - 1] if origins else None
            for (name, number), _ in self._expand(self._name, self._rendered, set())
        ]

    def locate(self, number: int) -> tuple[str, str]:
        """Where a line of `text` comes from, and how it reads there."""
        number = min(max(number, 1), len(self._places))
        if place := self._places[number - 1]:
            return self._quote(place)
        return f"{self._name}, rendered line {number}", self.text.split("\n")[number - 1].strip()

    def _quote(self, place: Place) -> tuple[str, str]:
        name, number = place
        lines = self._texts.get(name, "").split("\n")
        return f"{name}, line {number}", "".join(lines[number - 1 : number]).strip()

    def _explained(self, error: Exception) -> Error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(f.filename, f.lineno or 1) for f in frames if f.filename in self._texts]
        kind: type[Error] = CompileError
        match error:
            case jinja2.TemplateSyntaxError():
                places.append((error.name or self._name, error.lineno))
                cause = f"{error.message} (C's own `{{{{` and `{{#` need {{% raw %}})"
            case jinja2.UndefinedError():
                kind, cause = ArgumentError, f"{error}: pass it to `build` as a keyword"
            case jinja2.TemplateNotFound():
                cause = f"there is no `{error.name}` to include: name its folder in includes=[...]"
            case _:
                cause = f"{type(error).__name__}: {error}"
        where, line = self._quote(places[-1] if places else (self._name, 1))
        return kind(f"{where}: {cause}\n    {line}")


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the source {path}: {error}") from None
