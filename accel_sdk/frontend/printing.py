"""`print` in a kernel. The device logs a line's numbers, and the host makes the text."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.arrays.elementwise import is_scalar
from accel_sdk.frontend.arrays.nest import positions
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Complex, Listed, Struct
from accel_sdk.frontend.interface import Field, Log
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import describe, is_literal
from accel_sdk.ir.primitives import apply, cast

MAX_LINES = 1000  # of one launch
_MOST_ELEMENTS = 16  # along an axis
_COUNTER = np.dtype(np.uint32)
_Read = Callable[[Field], Any]


@attrs.frozen
class Formatted:
    """An f-string: texts, and values with their conversion and their format."""

    parts: tuple[str | tuple[Any, str, str], ...]


class Printer:
    def __init__(self, w: Workspace) -> None:
        self.w, self.b = w, w.b
        self._lines: list[Callable[[_Read], str]] = []
        self._arrays: dict[str, ir.Array] = {}
        self._columns: dict[str, list[ir.Expr]] = {}

    def _array(self, name: str, dtype: ir.DType, *shape: int) -> ir.Array:
        if name not in self._arrays:
            hint, self.w.hint = self.w.hint, f"printed_{name}"
            self._arrays[name], self.w.hint = self.w.reserve(shape, dtype), hint
        return self._arrays[name]

    def _logged(self, value: Any) -> Callable[[_Read], Any]:
        """Adds the numbers in `value` to the line, and gives what makes it again of them."""
        if isinstance(value, Formatted):
            parts = [(x, "", "") if isinstance(x, str) else x for x in value.parts]
            texts = [(self._logged(x), f"{{0{how}:{spec}}}") for x, how, spec in parts]
            return lambda read: "".join(form.format(each(read)) for each, form in texts)
        if isinstance(value, ArrayValue):
            if (shape := self.w.sizes.constants(value.shape, _MOST_ELEMENTS)) is None:
                raise Refusal(
                    f"`print` takes at most {_MOST_ELEMENTS} elements along an axis: slice it"
                )
            flat, dtype = self._logged(tuple(map(value.read, positions(shape)))), value.dtype
            return lambda read: np.array(flat(read), dtype).reshape(shape)
        if isinstance(value, tuple | Complex):
            given = value if isinstance(value, tuple) else (value.real, value.imag)
            items = [*map(self._logged, given)]
            if isinstance(value, Struct | Complex):
                kind = getattr(value, "kind", complex)
                return lambda read: kind(*(each(read) for each in items))
            return lambda read: (list if type(value) is Listed else tuple)(x(read) for x in items)
        if is_literal(value):
            if not is_scalar(value) and not isinstance(value, str | np.dtype | None):
                raise Refusal(f"`print` takes numbers, arrays and strings, not {describe(value)}")
            return lambda read: value
        number = self.b.computed(value)
        own = self._columns["floats" if number.type.dtype.kind == "f" else "integers"]
        own.append(number.expr)
        field = Field(len(own) - 1, number.type.dtype, number.type.weak)
        return lambda read: read(field)

    def print(self, *values: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
        if not (isinstance(sep, str) and isinstance(end, str)):
            raise Refusal("`sep` and `end` must be constant strings")
        b = self.b
        self._columns = {"integers": [ir.index(len(self._lines))], "floats": []}
        items = [*map(self._logged, values)]
        self._lines.append(lambda read: sep.join(str(each(read)) for each in items) + end)
        count, row, one = self._array("count", _COUNTER), b.var("line", _COUNTER), _COUNTER.type(1)
        b.emit(ir.Fetch("add", count, (), ir.Const(one), row, site=b.site()))
        stores = []
        for name, columns in self._columns.items():
            if len(columns) > (b.knows(("printed", name)) or 0):
                b.learn(("printed", name), len(columns))
            if any(column.dtype == np.float64 for column in columns):
                b.learn("prints doubles")
            real = np.float64 if b.knows("prints doubles") else np.float32
            dtype = np.dtype(real) if name == "floats" else ir.INDEX
            for n, column in enumerate(columns):
                array = self._array(name, dtype, MAX_LINES, b.knows(("printed", name)))
                at = ir.Cast(row, ir.INDEX), ir.index(n)
                value = cast(column, dtype)
                stores.append(ir.Store(array, at, value, b.site()))
        b.emit(ir.If(apply("less", row, ir.Const(_COUNTER.type(MAX_LINES))), tuple(stores)))

    def opening(self) -> ir.Body:
        """What the kernel has to do first."""
        count = self._arrays.get("count")
        return (ir.Store(count, (), ir.Const(_COUNTER.type(0)), self.b.site()),) if count else ()

    def log(self) -> Log | None:
        names = {name: array.name for name, array in self._arrays.items()}
        if not names:
            return None
        return Log(names["count"], names["integers"], names.get("floats"), tuple(self._lines))
