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
    """Where arrays live and kernels run. Get one from `accel.device` or `accel.devices`.

    Attributes:
        spec: The string that opens it, such as "opencl:0".
        backend: The name of its backend, such as "opencl".
        info: A `protocols.DeviceInfo`, with its name, its memory and what it can do.
        closed: Whether `close` has been called.
    """

    def __reduce__(self) -> Any:
        return copyreg.dispatch_table[Device](self)  # for subclasses, which `copyreg` passes over

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """A new Array of this shape and dtype, with undefined contents."""
        return Array(transfer.allocate(self, as_dtype(dtype), as_shape(shape)))

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """A new Array of this shape and dtype, filled with zeros."""
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def array(
        self, data: ArrayLike | Array, dtype: DTypeLike | None = None, *, copy: bool | None = True
    ) -> Array:
        """An Array on this device with the values of `data`.

        Args:
            data: An ndarray, a list, a number, an Array or another library's tensor.
            dtype: What to cast it to. The default is its own dtype.
            copy: True copies. False shares the memory of `data`, and raises if that cannot be done.
                None shares if it can.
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
        """Compiles hand-written source in the device's own language: C, OpenCL C or CUDA.

        Args:
            source: A Jinja2 template, as text or as a Path.
            includes: The folders of the files that it includes, or a mapping from names to texts.
            options: Flags for the compiler.
            **values: What fills the template.

        Returns:
            A program, whose `bind` makes steps. It is cached by its rendered text.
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
