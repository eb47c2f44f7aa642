"""Authors' names as C identifiers: unchanged wherever that is safe."""

import itertools
import re
from collections.abc import Hashable, Sequence

from accel_sdk import ir

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor break case catch char8_t char16_t char32_t
    class co_await co_return co_yield compl complex concept const const_cast constant consteval
    constexpr constinit continue decltype default delete do dynamic_cast else enum errno explicit
    export extern false for friend generic global goto i386 if imaginary inline kernel linux local
    main mutable namespace new noexcept not not_eq nullptr operator or or_eq pipe private protected
    public read_only read_write register reinterpret_cast requires restrict return signed sizeof
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof uniform union unix unsigned using vec_step virtual
    void volatile while write_only xor xor_eq
"""
_CALLED = {
    name + suffix
    for row in ir.PRIMITIVES.values()
    for spelling in row.c.values()
    for name in re.findall(r"(\w+)\$", spelling)
    for suffix in ("", "f")
}
_RESERVED = {*_KEYWORDS.split(), *_CALLED}
# Macros are mostly upper-case, and a dialect's own words mostly have these shapes.
_PLAIN = re.compile(r"[a-z][a-z0-9_]*|[A-Z][0-9]?")
_TAKEN = re.compile(
    r"(u?(char|short|int|long|longlong)|bool|half|float|double|quad|dim)[0-9x]*"
    r"|(cl|cles|get|atomic|atom|memory|pocl|enqueue)_.*|barrier|read_image.*|.*_t"
    r"|.*(_|^)[biuf](8|16|32|64)(_.*)?"
)
_LONGEST = 48  # drivers name files after entry points


class Identifiers:
    """Hands out distinct identifiers."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._used: set[str] = set()

    def fresh(self, hint: str, suffixes: Sequence[str] = ("",)) -> str:
        """An identifier that is new with each of `suffixes` after it."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).lstrip("_")[:_LONGEST].rstrip("_")
        if not stem[:1].isalpha():
            stem = f"v{stem}"
        unsafe = stem in _RESERVED or not _PLAIN.fullmatch(stem) or _TAKEN.fullmatch(stem)
        numbers = itertools.chain([""], (f"_{n}" for n in itertools.count(2)))
        options = (stem + number + "_" * bool(unsafe) for number in numbers)
        name = next(n for n in options if self._used.isdisjoint(n + end for end in suffixes))
        self._used.update(name + end for end in suffixes)
        return name

    def of(self, key: Hashable, hint: str, suffixes: Sequence[str] = ("",)) -> str:
        """The same identifier for the same `key`."""
        if key not in self._given:
            self._given[key] = self.fresh(hint, suffixes)
        return self._given[key]
