"""Floats are summed in blocks: added one by one, 2**24 of them make a float32 sum stop growing."""

from accel_sdk import ir

BLOCK = 256  # terms of a partial sum


def is_long(reduce: ir.Reduce, axis: ir.Range) -> bool:
    """Whether a sum of floats may have more than one block of terms along `axis`."""
    if reduce.op != "add" or reduce.dtype.kind != "f":
        return False
    match axis:
        case ir.Range(_, ir.Const(start), ir.Const(stop)):
            return int(stop) - int(start) > BLOCK
    return True
