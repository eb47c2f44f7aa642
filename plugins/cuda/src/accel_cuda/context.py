"""A GPU's primary context, which torch and CuPy use too, and what lives as long as it does."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import attrs
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda import bindings, nvrtc
from accel_cuda.bindings.interface import Binding, Event, Module, Stream
from accel_cuda.errors import checked
from accel_sdk.protocols import View

_DEPTH = 256  # a launch blocks inside the driver once about a thousand are queued
_MARKERS = 16

recording = threading.RLock()
"""Held while a graph is recorded, and by calls that concern every stream, which fail meanwhile."""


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

    def __init__(self, binding: Binding, stream: Stream) -> None:
        super().__init__(_DEPTH)
        self._binding, self._stream = binding, stream
        with binding:
            # Recording one again only marks a later place.
            self._events = itertools.cycle([binding.event() for _ in range(_MARKERS)])
            self._reached = binding.event()  # as one is that was never recorded

    def mark(self) -> Event:
        with self._binding:
            if self._stream.is_done():  # so what is dropped now can go now
                return self._reached
            (event := next(self._events)).record(self._stream)
            return event

    def poll(self, marker: Any) -> bool:
        with self._binding:
            return bool(marker.is_done() if marker is self._stream else marker.query())

    def block(self, marker: Any) -> None:
        with self._binding:
            marker.synchronize()

    def finish(self) -> None:
        self.wait(self._stream)


class Context:
    """Current for this thread inside `with`, which also turns a binding's errors into the SDK's."""

    def __init__(self, index: int, binding: Binding) -> None:
        self.index, self.binding, self._device = index, binding, checked(api.cuDeviceGet(index))
        self.memory: int = checked(api.cuDeviceTotalMem(self._device))
        capability = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = nvrtc.architecture(*capability)
        self._modules: dict[tuple[str, ...], Module] = {}
        with self:
            # A blocking stream, so that work on other libraries' default stream stays in order.
            self.stream = binding.stream(blocking=True)
            # Graphs are recorded on a stream of their own, so that other threads can work on.
            self.recorder = binding.stream(blocking=False)
        self.backlog = StreamBacklog(binding, self.stream)

    def __enter__(self) -> None:
        self.binding.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.binding.__exit__(kind, error, traceback)

    def attribute(self, name: str) -> int:
        """`name` is what follows CU_DEVICE_ATTRIBUTE_."""
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(api.cuDeviceGetAttribute(attribute, self._device)))

    def allocate(self, nbytes: int) -> Buffer:
        """A freed block is reused at once, which is safe since all work is on one stream."""
        with recording, self:  # with memory short, the pool is trimmed
            address = self.binding.allocate(nbytes)
        return Buffer(address, self.backlog.on_drop(functools.partial(self._free, address)))

    def _free(self, address: int) -> None:
        with contextlib.suppress(accel.DeviceError), self:  # a fault may have spoilt the context
            self.binding.free(address)

    def trim(self) -> None:
        self.backlog.finish()  # as freeing would, but within Ctrl-C's reach
        with recording, self:
            self.binding.trim()

    def load(self, source: str, options: Sequence[str] = ()) -> Module:
        """The module that `source` compiles to, through the disk cache."""
        key = (source, *options, f"sm_{self.architecture}", f"NVRTC {nvrtc.version()}")
        if key not in self._modules:
            cache = accel.DiskCache()
            if (cubin := cache.get(*key)) is None:
                cubin = nvrtc.compile(source, self.architecture, options).cubin
                cache.put(cubin, *key)
            self._modules.setdefault(key, self.module(cubin))
        return self._modules[key]

    def module(self, cubin: bytes) -> Module:
        self.backlog.finish()  # the driver may wait for running kernels, out of Ctrl-C's reach
        with recording, self:
            return self.binding.module(cubin)


_contexts: dict[tuple[int, str], Context] = {}
_opening = threading.Lock()


def primary(index: int, binding: str) -> Context:
    """The one `Context` of a GPU through the binding of this name."""
    with _opening:
        if (index, binding) not in _contexts:
            _contexts[index, binding] = Context(index, bindings.load(binding)(index))
        return _contexts[index, binding]
