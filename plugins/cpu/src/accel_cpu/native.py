"""Hand-written C: its signatures, and its launches.

Only the names of functions and parameters are read from the text. The compiler says what their
types are, through functions that are added to the source.
"""

import ctypes
import hashlib
import itertools
import math
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_cpu import dialect, pool
from accel_cpu.compiler import Compiler
from accel_sdk import ir
from accel_sdk.protocols import Entry, Grid, Launch, Parameter, View

_INTEGERS = {"char": "b", "short": "h", "int": "i", "long": "l", "long long": "q"}
_CODES = (  # NumPy's, for each of C's own types
    {"_Bool": "?", "float": "f", "double": "d"}
    | {f"signed {name}": code for name, code in _INTEGERS.items()}
    | {f"unsigned {name}": code.upper() for name, code in _INTEGERS.items()}
)
_PRELUDE = """\
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
static _Thread_local int64_t accel_group[3], accel_groups[3];
static inline int64_t get_group_id(int axis) { return accel_group[axis]; }
static inline int64_t get_num_groups(int axis) { return accel_groups[axis]; }
"""
_PROBES = f"""
#line 1 "the added entry points"
#define ACCEL_EXPORT __attribute__((visibility("default")))
#define ACCEL_IS_POINTER(x) (__builtin_classify_type(x) == 5)
#define ACCEL_ITEM(x) (*__builtin_choose_expr(ACCEL_IS_POINTER(x), x, &x))
#define ACCEL_IS(x, T) __builtin_types_compatible_p(__typeof__(ACCEL_ITEM(x)), T)
#ifdef __FLT16_MAX__
#define ACCEL_IS_HALF(x) ACCEL_IS(x, _Float16)
#else
#define ACCEL_IS_HALF(x) 0
#endif
#define ACCEL_DESCRIBE(x, row) \\
    row[0] = ACCEL_IS_POINTER(x), row[1] = sizeof x, row[2] = __alignof__(ACCEL_ITEM(x)), \\
    row[3] = __builtin_types_compatible_p(__typeof__(ACCEL_ITEM(x)) *, \\
                                          const __typeof__(ACCEL_ITEM(x)) *), \\
    row[4] = {"".join(f"ACCEL_IS(x, {name}) ? '{code}' : " for name, code in _CODES.items())} \\
             ACCEL_IS(x, char) ? ((char)-1 < 0 ? 'b' : 'B') : ACCEL_IS_HALF(x) ? 'e' : 0
static inline void accel_enter(const int64_t *groups, int64_t group) {{
    for (int axis = 0; axis < 3; group /= groups[axis++])
        accel_groups[axis] = groups[axis], accel_group[axis] = group % groups[axis];
}}
"""
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|^#.*""", re.MULTILINE)
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE = re.compile(rf"__attribute__\s*{_PARENTHESES}")
_HEAD = re.compile(rf"(?:extern\s+)?void\s+(\w+)\s*({_PARENTHESES})")


def type_name(dtype: ir.DType) -> str:
    floats = {"e": "_Float16", "f": "float", "d": "double", "?": "bool"}
    return floats.get(dtype.char, f"{dtype}_t")


def _definitions(preprocessed: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each function that returns nothing and is not static, with its parameters' declarations."""
    depth, head = 0, ""
    for piece in re.split("([{};])", _ATTRIBUTE.sub(" ", _LITERAL.sub(" ", preprocessed))):
        if piece == "{" and not depth and (found := _HEAD.fullmatch(head.strip())):
            listed = re.findall(rf"(?:{_PARENTHESES}|[^,()])+", " ".join(found[2][1:-1].split()))
            yield found[1], dict(_named(each.strip()) for each in listed if each.strip() != "void")
        depth, head = depth + (piece == "{") - (piece == "}"), piece


def _named(declaration: str) -> tuple[str, str]:
    """A parameter's name, and its declaration as a variable, in which `x[n]` is a pointer."""
    match = re.search(r"(\w+)\s*(\[[^]]*\])?(?=[\s)]*(?:\[[^]]*\]\s*)*$)", declaration)
    if match is None or "..." in declaration:
        raise accel.CompileError(f"a kernel cannot take `{declaration}`: make the function static")
    name = f"(*{match[1]})" if match[2] else match[1]
    return match[1], declaration[: match.start()] + name + declaration[match.end() :]


def _added(kernel: str, parameters: Mapping[str, str]) -> str:
    """An entry point, whose block has the grid and each argument's address, and a description."""
    numbered = [(n, name, text) for n, (name, text) in enumerate(parameters.items())]
    loads = (f"{text} = *(__typeof__({x}) *)accel_block[{3 + n}];" for n, x, text in numbered)
    rows = (f"{text} = {{0}}; ACCEL_DESCRIBE({x}, accel_rows[{n}]);" for n, x, text in numbered)
    return f"""
static __typeof__({kernel}) *const accel_kernel_{kernel} = {kernel};
ACCEL_EXPORT void accel_entry_{kernel}(const int64_t *accel_block, int64_t accel_number) {{
    accel_enter(accel_block, accel_number);
    {" ".join(loads)}
    accel_kernel_{kernel}({", ".join(parameters)});
}}
ACCEL_EXPORT void accel_describe_{kernel}(int64_t accel_rows[][5]) {{ {" ".join(rows)} }}
"""


class CModule:
    def __init__(
        self, compiler: Compiler, threads: pool.Pool, source: str, options: Sequence[str]
    ) -> None:
        self.constants: Mapping[str, Parameter] = {}
        options, source = [*dialect.options(compiler), *options], _PRELUDE + source
        preprocessed = compiler.preprocess(source, options)
        kernels = dict(_definitions(preprocessed))
        included = hashlib.sha256(preprocessed.encode()).hexdigest()  # so that the cache sees it
        source += f"{_PROBES}// {included}\n{''.join(itertools.starmap(_added, kernels.items()))}"
        self._pool, (self._library,) = threads, compiler.build([source], options, 1)
        self.entries = {name: self._entry(name, kernels[name]) for name in kernels}

    def _entry(self, kernel: str, declarations: Mapping[str, str]) -> Entry:
        rows, parameters = np.zeros((len(declarations), 5), np.int64), []
        self._library.symbols[f"accel_describe_{kernel}"](ctypes.c_void_p(rows.ctypes.data))
        for (name, text), row in zip(declarations.items(), rows.tolist(), strict=True):
            is_pointer, size, alignment, is_const, code = row
            spelling = re.sub(rf"\(\*{name}\)$", "*", text)
            parameter = Parameter(
                name=name,
                spelling=re.sub(rf"\b({name}|_*restrict_*)\b", "", spelling).strip(),
                kind="pointer" if is_pointer else "value",
                dtype=np.dtype(np.dtype(chr(code)).str) if code else None,
                size=0 if is_pointer else size,
                alignment=alignment,
                writable=bool(is_pointer and not is_const),
            )
            parameters.append(parameter)
        return Entry(tuple(parameters), max_group_size=1, max_shared=0)

    def bind(
        self, entry: str, grid: Grid, arguments: Sequence[Any], constants: Mapping[str, View]
    ) -> Launch:
        values = [ctypes.create_string_buffer(_bytes(argument)) for argument in arguments]
        block = array("Q", [*(*grid.groups, 1, 1)[:3], *map(ctypes.addressof, values)])
        function, kept = self._library.address(f"accel_entry_{entry}"), (values, arguments)
        groups = math.prod(grid.groups)
        return pool.launch(self._pool, function, block, groups, self._library, kept)


def _bytes(argument: View | bytes) -> bytes:
    if isinstance(argument, bytes):
        return argument
    return np.int64(
        argument.buffer.ctypes.data + argument.offset * argument.dtype.itemsize
    ).tobytes()
