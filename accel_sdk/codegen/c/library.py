"""Types, constants, primitives and casts as C, and the helper functions that they need."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from string import Template
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.ir.text import tag

_F16, _F32, _F64, _U32, _U64 = map(np.dtype, ("f2", "f4", "f8", "u4", "u8"))
# The result and the parameter of each helper that a dialect supplies.
_DIALECT_HELPERS = {
    "bits_f32": (_U32, _F32),
    "f32_from_bits": (_F32, _U32),
    "bits_f64": (_U64, _F64),
    "f64_from_bits": (_F64, _U64),
    "f32_from_f16": (_F32, _F16),
    "f16_from_f32": (_F16, _F32),
    "f16_from_f64": (_F16, _F64),
}


class Library:
    """The helper functions of one module, each defined when it is first called."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._definitions: dict[str, str] = {}
        self._float64 = False

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def type(self, dtype: ir.DType) -> str:
        self._float64 |= dtype == _F64
        return "bool" if dtype == ir.BOOL else self.storage(dtype)

    def storage(self, dtype: ir.DType) -> str:
        """The type in memory and among an entry point's parameters."""
        self._float64 |= dtype == _F64
        return self.dialect.types[{"b8": "u8", "f16": "u16"}.get(tag(dtype), tag(dtype))]

    def pointer(self, dtype: ir.DType, const: bool = False) -> str:
        """To device memory."""
        return f"{self.dialect.memory}{'const ' * const}{self.storage(dtype)} *"

    def aligned(self, nbytes: int) -> str:
        return Template(self.dialect.aligned).substitute(bytes=nbytes)

    def module(self, kernels: Sequence[str]) -> str:
        preamble = self.dialect.preamble + self.dialect.float64_preamble * self._float64
        return "\n\n".join([preamble.strip(), *self._definitions.values(), *kernels]) + "\n"

    def fill(self, template: str, dtype: ir.DType, **operands: str) -> str:
        return Template(template).substitute(
            self.dialect.types,
            T=self.type(dtype),
            U=self.dialect.types["u64" if dtype.itemsize == 8 else "u32"],
            bits=dtype.itemsize * 8,
            f=self.dialect.float32_suffix if dtype == _F32 else "",
            contract=self.dialect.contract,
            **operands,
        )

    def define(self, name: str, result: ir.DType, operands: Sequence[ir.DType], body: str) -> str:
        if name not in self._definitions:
            for used in re.findall(r"\w+(?=\()", body):
                if used in _DIALECT_HELPERS:
                    self.supplied(used)
            parameters = ", ".join(
                f"{self.type(t)} {n}" for t, n in zip(operands, "ab", strict=False)
            )
            self.function(self.type(result), name, parameters, self.fill(body, operands[0]))
        return name

    def function(self, result: str, name: str, parameters: str, body: str) -> str:
        text = textwrap.indent(body.strip(), "    ")
        self.verbatim(name, f"{self.dialect.function} {result} {name}({parameters}) {{\n{text}\n}}")
        return name

    def verbatim(self, name: str, definition: str) -> None:
        self._definitions.setdefault(name, definition)

    def supplied(self, name: str) -> str:
        result, operand = _DIALECT_HELPERS[name]
        return self.define(name, result, [operand], self.dialect.helpers[name])

    def constant(self, value: Any) -> str:
        dtype, plain = value.dtype, value.item()
        if dtype == ir.BOOL:
            return "true" if plain else "false"
        if dtype == _F16:
            return hex(np.asarray(value).view(np.uint16))
        if dtype.kind == "f":
            if np.isfinite(plain):
                self.type(dtype)
                shortest = np.format_float_scientific(value)  # `str` obeys the print options
                return f"{float(shortest)!r}{'f' * (dtype == _F32)}"
            name = "NAN" if np.isnan(plain) else "INFINITY" if plain > 0 else "-INFINITY"
            return name if dtype == _F32 else f"({self.type(dtype)}){name}"
        suffix = "u" * (dtype.kind == "u") + self.dialect.int64_suffix * (dtype.itemsize == 8)
        if plain == -(2 ** (8 * dtype.itemsize - 1)):  # its magnitude has no literal
            return f"{plain + 1}{suffix} - 1"
        return f"{plain}{suffix * (abs(plain) >= 2**31)}"

    def apply(self, op: str, dtype: ir.DType, *operands: str) -> str:
        """A primitive on operands of `dtype`."""
        row, name = ir.PRIMITIVES[op], f"{op}_{tag(dtype)}"
        spelling = self.dialect.overrides.get(name) or row.spelling(dtype)
        assert spelling is not None
        if "return" in spelling:
            self.define(name, row.result or dtype, [dtype] * row.arity, spelling)
            return f"{name}({', '.join(operands)})"
        wrap = str if spelling.endswith(")") else grouped
        return self.fill(spelling, dtype, **dict(zip("ab", map(wrap, operands), strict=False)))

    def cast(self, value: str, source: ir.DType, to: ir.DType) -> str:
        if to == _F16 and source.kind != "f":  # exact up to where float16 overflows
            value, source = self.cast(value, source, _F32), _F32
        name = f"{tag(to)}_from_{tag(source)}"
        if name in _DIALECT_HELPERS:
            return f"{self.supplied(name)}({value})"
        if to == ir.BOOL:
            return f"{grouped(value)} != 0"
        if source.kind != "f" or to.kind == "f":
            return f"({self.type(to)}){grouped(value)}"
        limits = np.iinfo(to)
        low, high = (grouped(self.constant(to.type(end))) for end in (limits.min, limits.max))
        above, size = self.constant(source.type(limits.max + 1)), "fabs$f(a)" if limits.min else "a"
        body = (  # by selections, as early returns would nest masks in a vector loop
            f"bool fits = {'' if limits.min else '(a > 0) & '}({size} < {above});\n"
            f"{self.type(to)} whole = ({self.type(to)})(fits ? a : 0);\n"
            f"return fits ? whole : a > 0 ? {high} : a < 0 ? {low} : 0;"
        )
        return f"{self.define(name, to, [source], body)}({value})"


def grouped(text: str) -> str:
    """`text` in parentheses, unless it is a name, a number, a call or a subscript."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character in " -!":
            return f"({text})"
    return text
