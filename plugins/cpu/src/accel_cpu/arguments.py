"""An entry point's arguments, which are eight bytes each in one block of memory."""

import ctypes
import functools
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accel_sdk.protocols import Slot, Update

_word_at = ctypes.c_size_t.from_address
_DATA = object.__basicsize__  # where NumPy's C interface has an array's pointer


def address(memory: np.ndarray[Any, Any]) -> int:
    """`memory.ctypes.data`, in a sixth of the time."""
    return _word_at(id(memory) + _DATA).value


def _word(argument: Any) -> int:
    if isinstance(argument, np.generic):
        return int.from_bytes(argument.tobytes(), "little", signed=True)
    return address(argument) if isinstance(argument, np.ndarray) else 0


def packed(arguments: Sequence[Any]) -> "array[int]":
    """Of buffers and NumPy scalars. None and a `Slot` are zero."""
    integer: Any = np.int64
    return array("q", [each if type(each) is integer else _word(each) for each in arguments])


def updater(blocks: Sequence[tuple["array[int]", Sequence[Any]]]) -> Update:
    """What fills in the slots of some blocks, each of which comes with its arguments."""
    slots = [[(at, a) for at, a in enumerate(given) if type(a) is Slot] for _, given in blocks]
    return _filler(tuple(map(tuple, slots)))([memoryview(block).cast("B") for block, _ in blocks])


@functools.lru_cache(256)
def _filler(blocks: tuple[tuple[tuple[int, Slot], ...], ...]) -> Callable[..., Update]:
    """Straight-line code, as a loop over the slots would be most of a small call's time."""
    views, lines = {}, []
    for n, slots in enumerate(blocks):
        for at, slot in slots:
            code = slot.code or "Q"
            value = f"numbers[{slot.number}]"
            if not slot.code:
                value = f"word_at(id(buffers[{slot.number}]) + {_DATA}).value"
            elif code == "e":  # which a memoryview lacks before Python 3.12
                lines.append(f"        pack_into('e', blocks[{n}], {at * 8}, {value})")
                continue
            name = f"block{n}_{ord(code)}"
            views[name] = f"blocks[{n}].cast({code!r})"
            lines.append(f"        {name}[{at * 8 // struct.calcsize(code)}] = {value}")
    text = [
        "def fill(blocks):",
        *(f"    {name} = {view}" for name, view in views.items()),
        "    def update(buffers, numbers):",
        *(lines or ["        pass"]),
        "    return update",
    ]
    exec("\n".join(text), names := {"word_at": _word_at, "pack_into": struct.pack_into})
    return names["fill"]  # type: ignore[return-value]
