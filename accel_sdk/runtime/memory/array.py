"""Arrays in a device's memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, StateError, UsageError
from accel_sdk.protocols import MapMode, View
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.memory import exchange, printing, transfer
from accel_sdk.runtime.memory.layout import Layout, as_shape

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device


class Array:
    """An array on a device. Make one with `Device.array`, `Device.empty` or `Device.zeros`.

    Basic indexing, `.T` and `.reshape` give views, `x[...] = values` writes, and `.numpy()` reads.
    It has no arithmetic, and `==` is identity: kernels do the arithmetic. One with a single element
    takes `float()`, `int()`, `bool()` and a format such as `.3f`.

    It prints as an ndarray does, and downloads only the elements that it shows. `print` waits for
    queued work; `repr` waits for two seconds at most.
    """

    __slots__ = ("__weakref__", "base", "label", "placement")
    __array_ufunc__ = None  # `ndarray + Array` would otherwise download in silence

    def __init__(self, layout: Layout | None, base: object = None, label: str = "") -> None:
        self.placement = layout  # None for a unit's port until `init`; it changes on resizing
        self.base = base
        self.label = label  # the port that it is, if any

    if TYPE_CHECKING:  # so that a port which is annotated as an Array can be given an ndarray

        def __set__(self, unit: object, value: PortValue) -> None: ...

    @property
    def layout(self) -> Layout:
        """For the SDK's own use: its storage, and where its elements lie in that."""
        if self.placement is None:
            raise StateError(
                f"{self.label} has no shape or memory yet: call `init` first, or if you have, "
                "check that the unit's settings make use of this port"
            )
        return self.placement

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return (self.placement or self.layout).shape

    @property
    def dtype(self) -> ir.DType:
        """The NumPy dtype of its elements."""
        return (self.placement or self.layout).dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis in bytes, as in NumPy."""
        return self.layout.byte_strides

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that its elements take."""
        return self.layout.nbytes

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie side by side in C order."""
        return self.layout.contiguous

    @property
    def readonly(self) -> bool:
        """Whether it shares memory that must not be written."""
        return self.layout.storage.readonly

    @property
    def device(self) -> Device:
        """The device whose memory it is in."""
        return self.layout.storage.on()  # type: ignore[return-value]

    @property
    def view(self) -> View:
        """Its place in the driver's memory, for implementations written for one backend."""
        return self.layout.view()

    def __repr__(self) -> str:
        if self.placement is None:
            return f"<Array {self.label}: it has no shape before `init`, or if it is unused>"
        return printing.as_repr(self.placement, self.label)

    def __str__(self) -> str:
        return repr(self) if self.placement is None else printing.as_str(self.placement, self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        base = self.base if isinstance(self.base, Array) else None
        return Array, (self.placement, base, self.label)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise UsageError(
                f"an array of shape {self.shape} is neither true nor false: "
                "use .numpy().any() or .numpy().all()"
            )
        return bool(self.numpy())

    def __radd__(self, other: object) -> NoReturn:
        # Without it, NumPy's error for `ndarray + Array` is about concatenation.
        raise ArgumentError("an Array has no arithmetic: add in a kernel, or use its .numpy()")

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)

    def _number(self) -> Any:
        if self.size != 1:
            raise UsageError(f"an array of shape {self.shape} is not one number: use its .numpy()")
        return self.numpy().item()

    def _viewed(self, layout: Layout) -> Array:
        return Array(layout, self if self.base is None else self.base, self.label)

    def __getitem__(self, key: Any) -> Array:
        return self._viewed(self.layout.select(key))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        storage, dtype, shape, strides, offset = self.layout
        return self._viewed(Layout(storage, dtype, shape[::-1], strides[::-1], offset))

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in this order, or reversed if none is given."""
        order = as_shape(axes[0] if len(axes) == 1 else axes, -self.ndim)
        return self._viewed(self.layout.transpose(order or tuple(reversed(range(self.ndim)))))

    def reshape(self, *shape: Any) -> Array:
        """A view of another shape, in which one length may be -1.

        Where NumPy would copy, it raises `ShapeError`: reshape a `clone()` instead.
        """
        wanted = as_shape(shape[0] if len(shape) == 1 else shape, -1)
        return self._viewed(self.layout.reshape(wanted))

    def __setitem__(self, key: Any, value: Any) -> None:
        """Writes a scalar, a host array or another Array, broadcast and cast to fit."""
        target = self.layout.select(key)
        if isinstance(value, Array):
            value = value.layout
        elif target.storage.device is not None:
            value = exchange.source(target.storage.device, value)
        transfer.write(target, value)

    def numpy(self) -> NDArray[Any]:
        """Waits for queued work, and returns a copy as an ndarray.

        If a kernel in that work indexed out of range or failed an `assert`, this raises its error.
        """
        return transfer.read(self.layout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is not False:
            return np.asarray(self.numpy(), dtype)
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise UsageError(f"an array of {self.dtype} becomes {np.dtype(dtype)} only as a copy")
        return exchange.host_view(self.layout)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        layout = (self.clone() if copy else self).layout
        return exchange.to_dlpack(layout, stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exchange.cuda_interface(self.placement)

    def pin(self) -> View:
        """Returns its `view`, for handing the memory to another library.

        From then on no workflow moves that memory.
        """
        exchange.pin(self.layout)
        return self.view

    def map(self, mode: MapMode = "rw") -> contextlib.AbstractContextManager[NDArray[Any]]:
        """Gives the elements as an ndarray for one block: `with x.map("rw") as host: ...`.

        `mode` is "r" to read, "rw" to update, or "w" to overwrite elements that start undefined.
        It waits for queued work, and copies nothing on a CPU device.
        """
        if mode not in ("r", "rw", "w"):
            raise UsageError(f'the mode of a mapping is "r", "rw" or "w", not {mode!r}')
        return transfer.mapped(self.layout, mode)

    def clone(self) -> Array:
        """A contiguous copy on the same device."""
        return copy_to(self.device, self, None)


PortValue: TypeAlias = Array | NDArray[Any] | np.generic


def copy_to(device: BaseDevice, data: Any, dtype: ir.DType | None) -> Array:
    """A new array with the elements of an Array, a host array or another library's."""
    source = data.layout if isinstance(data, Array) else exchange.source(device, data)
    if not isinstance(source, Layout):
        source = transfer.to_host(source, dtype)
    dtype = source.dtype if dtype is None else dtype
    target = transfer.allocate(device, dtype, as_shape(source.shape))
    transfer.write(target, source)
    return Array(target)
