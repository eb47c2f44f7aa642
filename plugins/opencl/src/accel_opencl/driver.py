"""One OpenCL device, with one in-order queue."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_opencl import compiler
from accel_opencl.capabilities import is_cpu
from accel_opencl.schedules import choose
from accel_sdk import ir
from accel_sdk.codegen import Schedule, Scheduled
from accel_sdk.protocols import Bytes, Launch, MapMode, View

_QUEUE_DEPTH = 1024  # launches; the host waits rather than run more than twice this far ahead
_OUT_OF_MEMORY = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}
_MAP_FLAGS = {
    "r": cl.map_flags.READ,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
    "w": cl.map_flags.WRITE_INVALIDATE_REGION,
}


def _translated(error: cl.Error) -> accel.Error:
    kind = accel.AllocationError if error.code in _OUT_OF_MEMORY else accel.DeviceError
    return kind(f"OpenCL: {error}")


class _Reporting(contextlib.ContextDecorator):
    """Turns pyopencl's errors into the SDK's."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.Error):
            raise _translated(error) from error


_reporting = _Reporting()


class OpenCLDriver:
    def __init__(self, device: cl.Device, schedule: Schedule) -> None:
        self.device, self.schedule = device, schedule
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device)
        self._marks = itertools.cycle([False] * (_QUEUE_DEPTH - 1) + [True])
        self._mark: cl.Event | None = None
        # A driver that is still at work while the interpreter shuts down may crash it.
        self._drain = weakref.finalize(self, _drain, self.queue, os.getpid())

    @_reporting
    def allocate(self, nbytes: int) -> cl.Buffer:
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        # Drivers allocate at first use, which is too late to report that they cannot.
        cl.enqueue_migrate_mem_objects(
            self.queue, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED
        )
        return buffer

    @_reporting
    def upload(self, buffer: cl.Buffer, offset: int, data: Bytes) -> None:
        cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)

    @_reporting
    def download(self, buffer: cl.Buffer, offset: int, out: Bytes) -> None:
        cl.enqueue_copy(self.queue, out, buffer, src_offset=offset)

    @_reporting
    def copy(
        self, source: cl.Buffer, source_offset: int, target: cl.Buffer, offset: int, nbytes: int
    ) -> None:
        cl.enqueue_copy(
            self.queue,
            target,
            source,
            byte_count=nbytes,
            src_offset=source_offset,
            dst_offset=offset,
        )

    def source(self, program: ir.Program) -> str:
        return self.schedule.generate([program]).source

    def compile(self, programs: Sequence[ir.Program]) -> list[tuple[compiler.Built, Scheduled]]:
        module = self.schedule.generate(programs)
        built = compiler.build(self.context, self.device, module.source)
        return [(built, scheduled) for scheduled in module.programs]

    @_reporting
    def bind(
        self,
        executable: tuple[compiler.Built, Scheduled],
        views: Sequence[View],
        uniforms: Mapping[str, Any],
    ) -> Launch:
        built, scheduled = executable
        return scheduled.bind(self, functools.partial(self._launcher, built), views, uniforms)

    def _launcher(
        self, built: compiler.Built, entry: str, arguments: Sequence[Any], groups: int, size: int
    ) -> Launch:
        kernel = built.borrow(entry)
        for position, argument in enumerate(arguments):
            # pyopencl takes 20 µs to recognise a NumPy scalar, and none to take its bytes.
            kernel.set_arg(
                position, argument.tobytes() if isinstance(argument, np.generic) else argument
            )
        enqueue, queue, marks = cl.enqueue_nd_range_kernel, self.queue, self._marks
        items, group = (groups * size,), (size,)

        def launch() -> None:
            try:
                event = enqueue(queue, kernel, items, group)
                if next(marks):
                    self._throttle(event)
            except cl.Error as error:
                raise _translated(error) from error

        launch.arguments = arguments  # type: ignore[attr-defined]  # a kernel does not keep its buffers alive
        weakref.finalize(launch, built.give_back, entry, kernel).atexit = False
        return launch

    def _throttle(self, event: cl.Event) -> None:
        earlier, self._mark = self._mark, event
        if earlier is not None:
            earlier.wait()

    @contextlib.contextmanager
    def map(self, buffer: cl.Buffer, offset: int, nbytes: int, mode: MapMode) -> Iterator[Bytes]:
        with _reporting:
            memory, _ = cl.enqueue_map_buffer(
                self.queue, buffer, _MAP_FLAGS[mode], offset, (nbytes,), np.uint8
            )
        try:
            yield memory
        finally:
            with _reporting:
                memory.base.release(self.queue)

    @_reporting
    def synchronize(self) -> None:
        self.queue.finish()

    def close(self) -> None:
        self._drain()


class HostMemoryDriver(OpenCLDriver):
    """A CPU device, whose memory is the host's."""

    @_reporting
    def share(self, memory: Bytes) -> cl.Buffer:
        access = cl.mem_flags.READ_WRITE if memory.flags.writeable else cl.mem_flags.READ_ONLY
        buffer = _Shared(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        weakref.finalize(buffer, _drain, self.queue, os.getpid(), memory)
        return buffer


class _Shared(cl.Buffer):
    """A buffer that can be weakly referenced."""


def _drain(queue: cl.CommandQueue, process: int, *in_use: object) -> None:
    if process == os.getpid():  # a forked child has the queue, but not the threads that serve it
        with contextlib.suppress(cl.Error):
            queue.finish()


def open_driver(device: cl.Device, options: Mapping[str, str]) -> OpenCLDriver:
    schedule = choose(device, options)
    with _reporting:
        return (HostMemoryDriver if is_cpu(device) else OpenCLDriver)(device, schedule)
