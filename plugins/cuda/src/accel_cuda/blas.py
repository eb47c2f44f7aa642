"""`accel.matmul` through cuBLAS, in the arrays' own precision."""

import ctypes
import functools
import threading
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_cuda.bindings.interface import Stream
from accel_cuda.context import Buffer, Context, address_of, recording
from accel_cuda.exchange import ordered
from accel_cuda.launches import Queued
from accel_sdk.protocols import View

_LIBRARY = "libcublas.so.13"
_GEMMS = {
    np.dtype(np.float32): ("Sgemm_v2", ctypes.c_float),
    np.dtype(np.float64): ("Dgemm_v2", ctypes.c_double),
}
_DEFAULT_MATH = 0  # which never rounds float32 to TF32
_ALLOC_FAILED = 3
_HOPPER = 90


@functools.cache
def _library() -> ctypes.CDLL | None:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        pass
    try:  # a wheel's or a toolkit's, which the loader does not know of
        path = pathfinder.load_nvidia_dynamic_lib("cublas").abs_path
    except (OSError, RuntimeError):
        return None
    return ctypes.CDLL(path) if path else None


def _leading(view: View) -> tuple[bool, int] | None:
    """Whether a matrix lies row by row, and how far apart the rows, or else the columns, are."""
    for by_rows, order in ((True, 1), (False, -1)):
        (count, length), (gap, step) = view.shape[::order], view.strides[::order]
        gap = length if count == 1 else gap
        if (step == 1 or length == 1) and length <= gap < 2**31:
            return by_rows, gap
    return None


def _pointer(view: View) -> ctypes.c_void_p:
    return ctypes.c_void_p(address_of(view))


class Blas:
    """A context's cuBLAS handle, which is made when first needed since it takes memory and time."""

    def __init__(self, context: Context, library: ctypes.CDLL) -> None:
        self._context, self._library = context, library
        self._lock = threading.RLock()  # a handle has one stream at a time
        self._opened: tuple[ctypes.c_void_p, Buffer] | None = None
        self._workspace_bytes = (32 if context.architecture >= _HOPPER else 4) << 20  # as advised

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"cublas{name}")(*arguments):
            kind = accel.AllocationError if status == _ALLOC_FAILED else accel.DeviceError
            raise kind(f"cublas{name} failed with status {status}")

    def _open(self) -> tuple[ctypes.c_void_p, Buffer]:
        """The handle, and its workspace. One will do, since all work runs on one stream."""
        with recording, self._lock, self._context:  # making a handle may wait for every stream
            if self._opened is None:
                workspace = self._context.allocate(self._workspace_bytes)
                self._call("Create_v2", ctypes.byref(handle := ctypes.c_void_p()))
                self._call("SetMathMode", handle, _DEFAULT_MATH)
                self._opened = handle, workspace
            return self._opened

    def matmul(
        self, a: accel.Array, b: accel.Array, out: accel.Array, alpha: Any, beta: Any
    ) -> Any:
        """The launch of a GEMM, or NotImplemented for what cuBLAS would not do as the body does."""
        (m, k), n = a.shape, b.shape[1]
        if out.dtype not in _GEMMS or not all(0 < extent < 2**31 for extent in (m, n, k)):
            return NotImplemented
        name, real = _GEMMS[out.dtype]
        factors = real(alpha), real(beta)
        # A factor of 0 has cuBLAS skip its operands, and so their NaNs. A wider one widens the sum.
        exact = np.result_type(out.dtype, alpha, beta) == out.dtype
        if not exact or not factors[0].value or bool(beta) != bool(factors[1].value):
            return NotImplemented
        left, right, result = a.view, b.view, out.view
        first, second, third = map(_leading, (left, right, result))
        if first is None or second is None or third is None:
            return NotImplemented
        by_rows = third[0]
        if by_rows:  # cuBLAS goes by columns, so it sees out.T, which is b.T @ a.T
            (left, first, m), (right, second, n) = (right, second, n), (left, first, m)
        handle, workspace = self._open()
        room = ctypes.c_void_p(workspace.address), ctypes.c_size_t(self._workspace_bytes)
        arguments = (
            *(handle, int(first[0] != by_rows), int(second[0] != by_rows), m, n, k),
            *(ctypes.byref(factors[0]), _pointer(left), first[1], _pointer(right), second[1]),
            *(ctypes.byref(factors[1]), _pointer(result), third[1]),
        )

        def queue(stream: Stream) -> None:
            with self._lock:
                self._call("SetStream_v2", handle, ctypes.c_void_p(stream.handle))
                # Setting a stream forgets it, and without it a graph allocates memory of its own.
                self._call("SetWorkspace_v2", handle, *room)
                self._call(name, *arguments)

        cost = self._context.backlog.cost((name, m, n, k))
        launch = Queued(self._context, queue, (left, right, result), cost)
        return ordered(self._context, [left.buffer, right.buffer, result.buffer], launch)


@functools.cache
def installed(context: Context) -> Blas | None:
    library = _library()
    return None if library is None else Blas(context, library)
