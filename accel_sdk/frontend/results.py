"""Leaves what a kernel returns where the host can find it."""

from typing import Any

from accel_sdk.frontend import complex_numbers
from accel_sdk.frontend.arrays.elementwise import is_scalar
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, like
from accel_sdk.frontend.interface import ReturnedArray, ReturnedNumber
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, describe


class Results:
    def __init__(self, w: Workspace) -> None:
        self.w, self.names, self.numbers = w, set[str](), set[str]()
        self._arrays: dict[ArrayValue, ReturnedArray] = {}

    def export(self, value: Any) -> Any:
        w = self.w
        if value is None or isinstance(value, str):
            return value
        w.b.use_doubles()
        w.hint = "result"
        if isinstance(value, tuple):
            return like(value, map(self.export, value))
        if isinstance(value, ArrayValue):
            if value not in self._arrays:
                stored = w.for_host(value)
                lengths = () if all(stored.exact) else tuple(map(self.export, value.shape))
                self._arrays[value] = ReturnedArray(stored.array.name, lengths)
                self.names.add(stored.array.name)
            return self._arrays[value]
        if not is_scalar(value):
            raise Refusal(f"a kernel can return arrays, numbers and tuples, not {describe(value)}")
        parts: list[Computed] = [*map(w.b.computed, complex_numbers.parts(value))]
        strong = complex_numbers.joined([part.expr.dtype.type(0) for part in parts])
        cell = w.allocate((), complex_numbers.dtype_of(w.b, strong), for_host=True)
        cell.write((), value)
        self.names.add(cell.array.name)
        self.numbers.add(cell.array.name)
        return ReturnedNumber(cell.array.name)
