"""Devices as users see them: they make arrays, and build hand-written source."""

from __future__ import annotations

import contextlib
import copyreg
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from accel_sdk.errors import UnsupportedError
from accel_sdk.protocols import Buildable
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.memory import exchange, transfer
from accel_sdk.runtime.memory.array import Array, copy_to
from accel_sdk.runtime.memory.dlpack import SharingError
from accel_sdk.runtime.memory.layout import as_dtype, as_shape
from accel_sdk.runtime.native.program import NativeProgram, compile_source

if TYPE_CHECKING:
    from accel_sdk.runtime.native.templates import Includes

_REMEMBERED_BUILDS = 128


class Device(BaseDevice):
    """Where arrays live and kernels run. Get one from `accel.device` or `accel.devices`."""

    def __reduce__(self) -> Any:
        return copyreg.dispatch_table[Device](self)  # for subclasses, which `copyreg` passes over

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """A new array with undefined contents."""
        return Array(transfer.allocate(self, as_dtype(dtype), as_shape(shape)))

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def array(
        self, data: ArrayLike | Array, dtype: DTypeLike | None = None, *, copy: bool | None = True
    ) -> Array:
        """A copy of `data`, or with `copy=False` an array that shares its memory.

        `copy=None` shares if it can.
        """
        wanted = None if dtype is None else as_dtype(dtype)
        if copy is None:
            with contextlib.suppress(SharingError):
                return self.array(data, dtype, copy=False)
        elif not copy:
            ours = isinstance(data, Array) and data.device is self
            if isinstance(data, Array) and ours and (wanted is None or wanted == data.dtype):
                return data[...]
            return Array(exchange.share(self, data, wanted), base=data)
        return copy_to(self, data, wanted)

    def build(
        self,
        source: str | os.PathLike[str],
        /,
        *,
        includes: Includes = (),
        options: Sequence[str] = (),
        **values: Any,
    ) -> NativeProgram:
        """Compiles a Jinja2 template, given as text or a Path, in the device's own language.

        `values` fill the template. `includes` lists the folders of what it includes, or maps names
        to texts. `options` go to the compiler. Programs are cached by their rendered text.
        """
        from accel_sdk.runtime.native.templates import Rendering  # Jinja2 is slow to load

        if not isinstance(self.driver, Buildable):
            raise UnsupportedError(
                f"{self.spec} does not compile hand-written source: "
                "use a @kernel, or a device that does, such as cpu, opencl or cuda"
            )
        options = tuple(options.split() if isinstance(options, str) else options)
        rendering = Rendering(source, includes, values, self.driver.type_name)
        key = rendering.text, *options
        with self._lock:
            program = self._built.pop(key, None) or compile_source(self, rendering, options)
            self._built[key] = program
            if len(self._built) > _REMEMBERED_BUILDS:
                del self._built[next(iter(self._built))]
        return program
