"""Loads and stores for many lanes at once: as views where the indices allow, else as gathers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_numpy.lanes import Affine, Lanes, Mask
from accel_numpy.recording import Eager
from accel_sdk.protocols import View

Update: TypeAlias = Callable[[Any, Any, Any], None]  # of elements, at positions, with values


class _Address(NamedTuple):
    """`affine + rest`, where `rest` is None if the indices are all affine."""

    affine: Affine
    rest: Any

    def values(self, lanes: Lanes, tape: Eager) -> Any:
        first = (self.affine.first + 2**63) % 2**64 - 2**63
        offsets = Affine(first, self.affine.steps).values(lanes)
        if self.rest is None:
            return offsets
        return tape.call(np.add, self.rest, offsets) if first or offsets.ndim else self.rest


@attrs.frozen
class Memory:
    """An array whose element `index` is `elements[origin + index · strides]`.

    Indices are `Affine`, or NumPy integers. Those of masked lanes may be anything at all.
    """

    elements: NDArray[Any]
    origin: Affine
    strides: tuple[int, ...]

    @classmethod
    def of(cls, view: View) -> "Memory":
        whole = view.buffer.size - view.buffer.size % view.dtype.itemsize
        return cls(view.buffer[:whole].view(view.dtype), Affine(view.offset), view.strides)

    def _address(self, index: Sequence[Any], depth: int, tape: Eager) -> _Address:
        first, rest = self.origin.first, None
        steps = [*self.origin.steps, *[0] * (depth - len(self.origin.steps))]
        for part, stride in zip(index, self.strides, strict=True):
            if type(part) is Affine:
                first += part.first * stride
                for axis, step in enumerate(part.steps):
                    steps[axis] += step * stride
            elif part.ndim or not tape.settled(part):
                scaled = part if stride == 1 else tape.call(np.multiply, part, stride)
                rest = scaled if rest is None else tape.call(np.add, rest, scaled)
            else:
                first += int(part) * stride
        return _Address(Affine(first, tuple(steps)), rest)

    def _view(self, at: Affine, shape: Sequence[int], tape: Eager) -> Any:
        elements, size = self.elements, self.elements.itemsize
        try:
            view = np.ndarray(
                shape, elements.dtype, elements, at.first * size, [s * size for s in at.steps]
            )
        except (TypeError, ValueError, OverflowError):  # masked lanes reach outside the buffer
            return None
        return tape.source(view) if elements.size else None

    def load(self, index: Sequence[Any], lanes: Lanes, tape: Eager) -> Any:
        """The elements, perhaps as a view."""
        at, rest = address = self._address(index, len(lanes), tape)
        if rest is None:
            shape = [extent if step else 1 for extent, step in zip(lanes, at.steps, strict=True)]
            view = (
                self._view(at, shape, tape)
                if any(at.steps)
                else self._view(Affine(at.first), (), tape)
            )
            if view is not None:
                return view
        elif rest.ndim and rest.shape[-1] == 1 and at.steps[-1] > 0:
            # Whole rows are gathered, from a view in which one starts at every element.
            count = self.elements.size - at.steps[-1] * (lanes[-1] - 1)
            if count > 0:
                rows = self._view(Affine(0, (1, at.steps[-1])), (count, lanes[-1]), tape)
                starts = _Address(Affine(at.first, at.steps[:-1]), rest).values(lanes, tape)
                return tape.call(_gather_rows, self.elements, rows, starts, at.steps[-1])
        return tape.call(_gather, tape.source(self.elements), address.values(lanes, tape))

    def whole(self, shape: Sequence[int], tape: Eager) -> Any:
        """All of an argument, or one zero if it is empty, for masked lanes to read."""
        if not all(shape):
            return np.zeros((1,) * len(shape), self.elements.dtype)
        return self._view(Affine(self.origin.first, self.strides), shape, tape)

    def window(self, index: Sequence[Any], lanes: Lanes, tape: Eager) -> Any:
        """A view with an element for each lane, or None."""
        at, rest = self._address(index, len(lanes), tape)
        if rest is not None or any(
            n > 1 and not step for n, step in zip(lanes, at.steps, strict=True)
        ):
            return None
        return self._view(at, lanes, tape)

    def positions(self, index: Sequence[Any], lanes: Lanes, tape: Eager) -> Any:
        """Each lane's place in `elements`."""
        return self._address(index, len(lanes), tape).values(lanes, tape)


def _gather(elements: NDArray[Any], at: Any) -> Any:
    return elements.take(at, mode="clip") if elements.size else np.zeros(at.shape, elements.dtype)


def _gather_rows(
    elements: NDArray[Any], rows: NDArray[Any], starts: NDArray[Any], step: int
) -> Any:
    if starts.view(np.uint64).max() < len(rows):
        return rows[starts[..., 0]]
    return _gather(elements, starts + np.arange(rows.shape[1]) * step)


def _active(values: Any, lanes: Lanes, mask: Mask) -> NDArray[Any]:
    """Those of the active lanes, in a row."""
    every = np.empty(lanes, values.dtype)
    every[...] = values
    return every.reshape(-1) if mask is None or mask.all() else every[np.broadcast_to(mask, lanes)]


def scatter(
    update: Update, elements: NDArray[Any], at: Any, values: Any, lanes: Lanes, mask: Mask
) -> None:
    if mask is None or mask.any():  # a guard's report, for one, nearly never has a lane
        update(elements, _active(at, lanes, mask), _active(values, lanes, mask))


def fetch(
    update: Callable[..., Any], elements: NDArray[Any], lanes: Lanes, mask: Mask, *operands: Any
) -> NDArray[Any]:
    """Like `scatter`, with what `update` gives each lane. The first operand has the positions."""
    old = np.zeros(lanes, elements.dtype)
    if mask is None or mask.any():
        seen = update(elements, *(_active(each, lanes, mask) for each in operands))
        old[np.broadcast_to(np.True_ if mask is None else mask, lanes)] = seen
    return old


def write(window: NDArray[Any], value: Any, mask: Mask) -> None:
    if mask is None or mask.all():
        window[...] = value
    else:
        np.copyto(window, value, where=mask)
