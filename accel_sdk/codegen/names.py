"""Authors' names as C identifiers: unchanged wherever that is safe."""

import itertools
import re
from collections.abc import Hashable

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
    r"|(cl|cles|get|atomic|atom|memory|pocl)_.*|barrier|.*_t|.*(_|^)[biuf](8|16|32|64)(_.*)?"
)


class Names:
    """Hands out distinct identifiers."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._used: set[str] = set()

    def fresh(self, hint: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:48]
        if not name[:1].isalpha():
            name = f"v{name}"
        if name in _RESERVED or not _PLAIN.fullmatch(name) or _TAKEN.fullmatch(name):
            name += "_"
        numbered = (f"{name.rstrip('_')}_{n}{'_' * name.endswith('_')}" for n in itertools.count(2))
        name = next(n for n in itertools.chain([name], numbered) if n not in self._used)
        self._used.add(name)
        return name

    def of(self, key: Hashable, hint: str) -> str:
        """The same identifier for the same `key`."""
        if key not in self._given:
            self._given[key] = self.fresh(hint)
        return self._given[key]
