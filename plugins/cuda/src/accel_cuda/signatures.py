"""The real signatures of hand-written kernels.

PTX has lost them, so the source is compiled once more with templates that spell out each type as
numbers in a variable's initial value.
"""

import re
import struct
from collections.abc import Sequence
from typing import Any

from accel_cuda import nvrtc

_PROBE = r"""
struct __half;
namespace accel_probe {
struct Row { int pointer, fixed, kind, element, size, alignment, value_alignment, end; };

template <class T> struct Is { static constexpr int kind = 0, element = 0; };
#define ACCEL_IS(T, k, E) \
    template <> struct Is<T> { static constexpr int kind = k, element = sizeof(E); };
#define ACCEL_ALL(T, k, v) \
    ACCEL_IS(T, k, T) ACCEL_IS(v##2, k, T) ACCEL_IS(v##3, k, T) ACCEL_IS(v##4, k, T)
ACCEL_IS(bool, 'b', bool) ACCEL_IS(char, 'i', char) ACCEL_IS(__half, 'f', short)
ACCEL_ALL(signed char, 'i', char) ACCEL_ALL(unsigned char, 'u', uchar)
ACCEL_ALL(short, 'i', short) ACCEL_ALL(unsigned short, 'u', ushort)
ACCEL_ALL(int, 'i', int) ACCEL_ALL(unsigned, 'u', uint)
ACCEL_ALL(long, 'i', long) ACCEL_ALL(unsigned long, 'u', ulong)
ACCEL_ALL(long long, 'i', longlong) ACCEL_ALL(unsigned long long, 'u', ulonglong)
ACCEL_ALL(float, 'f', float) ACCEL_ALL(double, 'f', double)

template <class T> struct Bare : Is<T> { static constexpr int fixed = 0, named = __is_enum(T); };
template <class T> struct Bare<const T> : Bare<T> { static constexpr int fixed = 1; };
template <class T> struct Bare<volatile T> : Bare<T> {};
template <class T> struct Bare<const volatile T> : Bare<const T> {};
template <class T, decltype(sizeof 0) n> struct Bare<T[n]> : Bare<T> {};
template <class T, decltype(sizeof 0) n> struct Bare<const T[n]> : Bare<const T> {};

template <class T, class = void> struct Room { static constexpr int size = 0, alignment = 1; };
template <class T> struct Room<T, decltype(void(sizeof(T)))> {
    static constexpr int size = sizeof(T), alignment = alignof(T);
};

template <class T, int pointer = 0> struct Of : Bare<T>, Room<T> {
    __device__ static constexpr Row row() {
        return {pointer, Of::fixed, Of::named ? 'i' : Of::kind, Of::named ? Of::size : Of::element,
                Of::size, Of::alignment, pointer ? 8 : Of::alignment, -1};
    }
};
template <class T> struct Of<T *, 0> : Of<T, 1> {};
template <class T> struct Of<T *__restrict__, 0> : Of<T, 1> {};

template <class T> struct Rows { Row rows[1] = {Of<T>::row()}; };
template <class... T> struct Rows<void(T...)> { Row rows[sizeof...(T) + 1] = {Of<T>::row()...}; };
}
"""
_FIELDS = "pointer fixed kind element size alignment value_alignment".split()
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)

Row = dict[str, Any]


def source_name(symbol: str) -> str | None:
    """How the source names a symbol, unless it is a template's instance or has no plain name."""
    if not symbol.startswith("_Z"):
        return symbol
    nested, parts = symbol[2] == "N", list[str]()
    rest = symbol[2 + nested :].removeprefix("L")
    while (length := re.match(r"\d+", rest)) and (nested or not parts):
        parts.append(rest[length.end() :][: int(length[0])])
        rest = rest[length.end() + int(length[0]) :]
    plain = parts and not rest.startswith("I") and not parts[0].startswith("_")
    return "::".join(parts) if plain else None


def introspect(source: str, ptx: str, architecture: int, options: Sequence[str]) -> dict[str, Any]:
    """The symbol and the rows of each kernel and each named constant, in types that JSON has."""
    text = _COMMENT.sub(" ", source)
    kernels = _named(re.findall(r"\.entry\s+(\w+)", ptx))
    constants = _named(re.findall(r"^(?:\.\w+ )?\.const .*?\.[a-z]\d+ (\w+)", ptx, re.MULTILINE))
    constants = {n: s for n, s in constants.items() if n.rpartition(":")[2] in text}
    symbols = kernels | constants
    variables = "".join(
        f"__device__ accel_probe::Rows<decltype(::{name})> accel_probe_{n}{{}};\n"
        for n, name in enumerate(symbols)
    )
    probed = nvrtc.compile(f'{source}\n#line 1 "probe"{_PROBE}{variables}', architecture, options)
    rows = {name: _rows(probed.ptx, n) for n, name in enumerate(symbols)}
    for name in kernels:
        for row, words in zip(rows[name], _declared(text, name, len(rows[name])), strict=True):
            row["name"], row["spelling"] = words
    return {
        "kernels": {name: (symbol, rows[name]) for name, symbol in kernels.items()},
        "constants": {n: (s, rows[n][0]) for n, s in constants.items() if not rows[n][0]["fixed"]},
    }


def _named(symbols: Sequence[str]) -> dict[str, str]:
    """Overloads are left out, as a name cannot choose among them."""
    names = list(map(source_name, symbols))
    return {n: s for n, s in zip(names, symbols, strict=True) if n and names.count(n) == 1}


def _rows(ptx: str, number: int) -> list[Row]:
    found = re.search(rf"\.b8 accel_probe_{number}\[\d+\] = \{{(.*?)\}}", ptx, re.DOTALL)
    data = bytes(map(int, found[1].split(","))) if found else b""
    rows = struct.iter_unpack("<8i", data[: len(data) // 32 * 32])
    return [dict(zip(_FIELDS, row, strict=True)) for *row, end in rows if end]


def _declared(text: str, kernel: str, count: int) -> list[tuple[str, str]]:
    """Each parameter's name and type as written, for messages. Macros may hide them."""
    head = re.search(rf"\b{kernel.rpartition(':')[2]}\s*\(([^()]*)\)\s*\{{", text)
    parts = [re.fullmatch(r"\s*(.*[\s*])(\w+)\s*", p) for p in head[1].split(",")] if head else []
    found = [(part[2], " ".join(part[1].split())) for part in parts if part]
    if len(found) == count == len(dict(found)):
        return found
    return [(f"argument {n + 1}", "") for n in range(count)]
