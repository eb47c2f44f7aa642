"""Puts a host array on a device, in its own layout and between margins that must stay intact."""

from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.values import Host, Layout, layout_of, poison
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError

MARGIN = 67  # elements; odd, so that no vector load is aligned by luck


def _view(whole: Any, shape: tuple[int, ...], layout: Layout) -> Any:
    """Works alike on an ndarray and an Array."""
    inner = whole[MARGIN:-MARGIN]
    if layout == "transposed":
        return inner.reshape(shape[::-1]).T
    if layout == "strided":
        return inner.reshape((*shape[:-1], 2 * shape[-1]))[..., ::2]
    return (inner[::-1] if layout == "reversed" else inner).reshape(shape)


class PaddedArray:
    """`array` is the view that holds `values`.

    Arrays of one launch need different `number`s, or a copy from margin to margin would not show.
    """

    def __init__(self, device: accel.Device, values: Host, number: int = 0) -> None:
        self.layout = layout_of(values)
        size = values.size * (2 if self.layout == "strided" else 1)
        self.image = poison((size + 2 * MARGIN,), values.dtype, 1 + number)
        _view(self.image, values.shape, self.layout)[...] = values
        self.whole = device.array(self.image)
        self.array: accel.Array = _view(self.whole, values.shape, self.layout)

    def write(self, values: Host) -> None:
        _view(self.image, values.shape, self.layout)[...] = values
        self.whole[...] = self.image

    def checked(self, what: str, name: str) -> Host:
        """The array's values, if nothing around them has changed."""
        after = self.whole.numpy()
        changed = ~iv.same(after, self.image)
        _view(changed, self.array.shape, self.layout)[...] = False
        if changed.any():
            at, end = int(np.argmax(changed)) - MARGIN, changed.size - 2 * MARGIN
            where = "before the start" if at < 0 else "past the end" if at >= end else "in a gap"
            raise ConformanceError(
                f"{what} wrote outside `{name}`: {where}, at element {at} of its memory"
            )
        values: Host = _view(after, self.array.shape, self.layout)
        return values
