"""Hands arrays to pycuda. The other way needs no help: a GPUArray has the CUDA array interface."""

from __future__ import annotations

from typing import Any

import accel_sdk as accel


def to_pycuda(array: accel.Array) -> Any:
    """The same memory as a pycuda GPUArray, for use in the GPU's primary context."""
    if not isinstance(array, accel.Array) or array.device.backend != "cuda":
        raise accel.ArgumentError(f"expected an Array on a CUDA device, not {array!r}")
    if array.readonly:
        raise accel.UsageError("a GPUArray cannot be read-only: pass this array's clone()")
    from pycuda.gpuarray import GPUArray

    view = array.pin()
    address = view.buffer.address + view.offset * view.dtype.itemsize
    return GPUArray(
        view.shape, view.dtype, base=view.buffer, gpudata=address, strides=array.strides
    )
