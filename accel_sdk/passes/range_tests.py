"""One comparison in the place of the two that ask whether an index is in range."""

from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.pipeline import Context

_UNSIGNED, _ZERO, _FALSE = np.dtype(np.uint64), ir.index(0), ir.Const(np.False_)


def merge_range_tests(body: ir.Body, context: Context) -> ir.Body:
    """`0 <= x < n`, if `n` is an array's extent. Without its sign, a negative `x` is past that."""
    arrays = (each for each in context.given if isinstance(each, ir.Array))
    extents = {extent for array in arrays for extent in array.shape}

    def rule(node: Any) -> Any:
        match node:
            case ir.Select(first, ir.Apply("less", (x, n)), otherwise) if otherwise == _FALSE:
                pass
            case ir.Apply("bitwise_and", (first, ir.Apply("less", (x, n)))):
                pass
            case _:
                return node
        if n not in extents:
            return node
        if first not in (apply("less_equal", _ZERO, x), apply("greater_equal", x, _ZERO)):
            return node
        return apply("less", ir.Cast(x, _UNSIGNED), ir.Cast(n, _UNSIGNED))

    merged: ir.Body = ir.rewrite(body, rule)
    return merged
