"""A GPU's primary context, which torch and CuPy use too, and what lives as long as it does.

pycuda's objects call the driver when they are destroyed, which fails noisily on another thread,
in a forked child and at exit. So there are few of them, and they are never destroyed.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any, TypeVar

import attrs
import pycuda.driver as cuda
from pycuda.tools import DeviceMemoryPool

import accel_sdk as accel
from accel_cuda import nvrtc
from accel_sdk.protocols import View

T = TypeVar("T")

_DEPTH = 256  # a launch blocks inside the driver once about a thousand are queued
_NON_BLOCKING = 1
_MARKERS = 16


def leak(value: T) -> T:
    """Leaves `value` for the operating system to clean up."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def checked(result: Sequence[Any]) -> Any:
    """What a call through cuda.bindings.driver gave, if it succeeded."""
    status, *values = result
    if status:
        kind = accel.AllocationError if "OUT_OF_MEMORY" in status.name else accel.DeviceError
        raise kind(f"CUDA: {status.name}")
    return values[0] if values else None


@attrs.define(eq=False)
class Buffer:
    """Device memory from `address` on, which is there for as long as `owner` lives."""

    address: int
    owner: object


def address_of(view: View) -> int:
    """That of its first element."""
    buffer: Buffer = view.buffer
    return buffer.address + view.offset * view.dtype.itemsize


class StreamBacklog(accel.Backlog):
    """Waits on a stream, whose markers are events, or the stream itself for all of its work."""

    def __init__(self, context: "Context", stream: cuda.Stream, events: list[cuda.Event]) -> None:
        super().__init__(_DEPTH)
        self._context, self._stream = context, stream
        self._events = itertools.cycle(events)  # recording one again only marks a later place

    def mark(self) -> cuda.Event:
        with self._context:
            return next(self._events).record(self._stream)

    def poll(self, marker: Any) -> bool:
        with self._context:
            return bool(marker.is_done() if marker is self._stream else marker.query())

    def block(self, marker: Any) -> None:
        with self._context:
            marker.synchronize()

    def finish(self) -> None:
        self.wait(self._stream)


class Context:
    """Current for this thread inside `with`, which also turns pycuda's errors into the SDK's."""

    def __init__(self, index: int) -> None:
        self.index, self.device = index, cuda.Device(index)
        self.architecture = nvrtc.architecture(*self.device.compute_capability())
        self._primary = leak(self.device.retain_primary_context())
        self._modules: dict[tuple[str, ...], cuda.Module] = {}
        with self:
            # A blocking stream, so that work on other libraries' default stream stays in order.
            self.stream = leak(cuda.Stream())
            # A freed block is reused at once, which is safe since all work is on one stream.
            self.pool = leak(DeviceMemoryPool())
            # Graphs are recorded on a stream of their own, so that other threads can work on.
            self.recorder = leak(cuda.Stream(_NON_BLOCKING))
            events = leak([cuda.Event(cuda.event_flags.DISABLE_TIMING) for _ in range(_MARKERS)])
        self.backlog = StreamBacklog(self, self.stream, events)
        self._leased: dict[int, Any] = leak({})  # a block that is freed with no context aborts
        self.recording = threading.RLock()

    def __enter__(self) -> None:
        try:
            self._primary.push()
        except cuda.Error as error:
            raise accel.DeviceError(f"CUDA: {error}") from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cuda.Context.pop()
        if isinstance(error, cuda.Error):
            full = isinstance(error, cuda.MemoryError)
            ours = accel.AllocationError if full else accel.DeviceError
            raise ours(f"CUDA: {error}") from error

    def allocate(self, nbytes: int) -> Buffer:
        with self:
            block = self.pool.allocate(nbytes)
            self._leased[address := int(block)] = block
        return Buffer(address, self.backlog.on_drop(functools.partial(self._free, address)))

    def _free(self, address: int) -> None:
        with contextlib.suppress(accel.DeviceError), self:  # a fault may have spoilt the context
            self._leased.pop(address).free()

    def load(self, source: str, options: Sequence[str] = ()) -> cuda.Module:
        """The module that `source` compiles to, through the disk cache."""
        key = (source, *options, f"sm_{self.architecture}", f"NVRTC {nvrtc.version()}")
        if key not in self._modules:
            cache = accel.DiskCache()
            if (cubin := cache.get(*key)) is None:
                cubin = nvrtc.compile(source, self.architecture, options).cubin
                cache.put(cubin, *key)
            self._modules.setdefault(key, self.module(cubin))
        return self._modules[key]

    def module(self, cubin: bytes) -> cuda.Module:
        self.backlog.finish()  # the driver may wait for running kernels, out of Ctrl-C's reach
        with self:
            return leak(cuda.module_from_buffer(cubin))


_contexts: dict[int, Context] = {}
_opening = threading.Lock()


def primary(index: int) -> Context:
    """The one `Context` of a GPU."""
    with _opening:
        if index not in _contexts:
            _contexts[index] = Context(index)
        return _contexts[index]
