"""One OpenCL device, with one in-order queue."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_opencl import compiler
from accel_opencl.capabilities import is_cpu
from accel_opencl.failures import reporting, translated
from accel_opencl.native import SCALARS, OpenCLModule
from accel_opencl.schedules import choose
from accel_opencl.textures import Images
from accel_sdk import ir
from accel_sdk.codegen import Schedule, Scheduled
from accel_sdk.protocols import Bytes, Launch, MapMode, View

_QUEUE_DEPTH = 1024  # launches; the host waits rather than run more than twice this far ahead
_PAGE, _HUGE = 1 << 12, 1 << 22
_MAP_FLAGS: dict[str, Any] = {
    "r": cl.map_flags.READ,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
    "w": cl.map_flags.WRITE_INVALIDATE_REGION,
}


class OpenCLDriver:
    def __init__(self, queue: cl.CommandQueue, schedule: Schedule) -> None:
        self.queue, self.schedule = queue, schedule
        self.device, self.context = queue.device, queue.context
        self._numbers: dict[int, int] = {}  # of the buffers that have been given an address
        self._marks = itertools.cycle([False] * (_QUEUE_DEPTH - 1) + [True])
        self._mark: cl.Event | None = None
        # A driver that is still at work while the interpreter shuts down may crash it.
        self._drain = weakref.finalize(self, _drain, self.queue, os.getpid())

    @reporting
    def allocate(self, nbytes: int) -> cl.Buffer:
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        # Drivers allocate at first use, which is too late to report that they cannot.
        cl.enqueue_migrate_mem_objects(
            self.queue, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED
        )
        return buffer

    @reporting
    def upload(self, buffer: cl.Buffer, offset: int, data: Bytes) -> None:
        cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)

    @reporting
    def download(self, buffer: cl.Buffer, offset: int, out: Bytes) -> None:
        cl.enqueue_copy(self.queue, out, buffer, src_offset=offset)

    @reporting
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

    @reporting
    def bind(
        self,
        executable: tuple[compiler.Built, Scheduled],
        views: Sequence[View],
        uniforms: Mapping[str, Any],
    ) -> Launch:
        built, scheduled = executable

        def launcher(entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
            return self.launcher(built, entry, arguments, (groups,), (size,))

        return scheduled.bind(self, launcher, views, uniforms)

    def launcher(
        self,
        built: compiler.Built,
        entry: str,
        arguments: Sequence[Any],
        groups: tuple[int, ...],
        group: tuple[int, ...],
    ) -> Launch:
        kernel = built.borrow(entry)
        for position, argument in enumerate(arguments):
            # pyopencl takes 20 µs to recognise a NumPy scalar, and none to take its bytes.
            kernel.set_arg(
                position, argument.tobytes() if isinstance(argument, np.generic) else argument
            )
        enqueue, queue, marks = cl.enqueue_nd_range_kernel, self.queue, self._marks
        items = tuple(map(operator.mul, groups, group))

        def launch() -> None:
            try:
                event = enqueue(queue, kernel, items, group)
                if next(marks):
                    self._throttle(event)
            except cl.Error as error:
                raise translated(error) from error

        vars(launch)["arguments"] = arguments  # a kernel does not keep its buffers alive
        weakref.finalize(launch, built.give_back, entry, kernel).atexit = False
        return launch

    def _throttle(self, event: cl.Event) -> None:
        earlier, self._mark = self._mark, event
        if earlier is not None:
            earlier.wait()

    @contextlib.contextmanager
    def map(self, buffer: cl.Buffer, offset: int, nbytes: int, mode: MapMode) -> Iterator[Bytes]:
        with reporting:
            mapping: Any = cl.enqueue_map_buffer(
                self.queue, buffer, _MAP_FLAGS[mode], offset, (nbytes,), np.dtype(np.uint8)
            )
        memory = mapping[0]
        try:
            yield memory
        finally:
            with reporting:
                memory.base.release(self.queue)

    def type_name(self, dtype: ir.DType) -> str:
        return next((name for name, each in SCALARS.items() if each == dtype), "uchar")

    @reporting
    def build(self, source: str, options: Sequence[str]) -> OpenCLModule:
        return OpenCLModule(self, source, options)

    def address(self, buffer: Any) -> int:
        """OpenCL shows no addresses, so each buffer gets a range far above the host's."""
        parent = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        handle, start = (parent or buffer).int_ptr, buffer.get_info(cl.mem_info.OFFSET)
        number = self._numbers.setdefault(handle, len(self._numbers) % (1 << 21))
        return (1 << 62) + (number << 40) + int(start)

    @reporting
    def adopt(self, data: Any) -> tuple[View, int] | None:
        library = sys.modules.get("pyopencl.array")
        if library is None or not isinstance(data, library.Array):
            return None
        size = data.dtype.itemsize
        if data.context != self.context:
            raise accel.UsageError("it is in another context, which accel_opencl.from_queue takes")
        if any(number % size for number in (data.offset, *data.strides)) or not data.dtype.isnative:
            raise accel.UsageError("its elements are not aligned, or their bytes are swapped")
        memory = self.allocate(1) if data.base_data is None else data.base_data
        if not isinstance(memory, cl.MemoryObjectHolder):
            raise accel.UsageError("it is shared virtual memory, and not a buffer")
        data.finish()
        if data.queue is not None and data.queue != self.queue:
            data.queue.finish()
        buffer: Any = cl.Buffer.from_int_ptr(memory.int_ptr, retain=True)
        strides = tuple(stride // size for stride in data.strides)
        view = View(self._lent(buffer, data), data.dtype, data.shape, strides, data.offset // size)
        return view, self.address(buffer)

    def _lent(self, buffer: cl.Buffer, owner: object) -> cl.Buffer:
        """Keeps `owner` until `buffer` has been dropped, and the work on it is done."""
        vars(buffer)["loan"] = loan = _Loan()
        weakref.finalize(loan, _drain, self.queue, os.getpid(), owner)
        return buffer

    @reporting
    def synchronize(self) -> None:
        self.queue.finish()

    def close(self) -> None:
        self._drain()


class HostMemory(OpenCLDriver):
    """A CPU device, whose memory is the host's."""

    def allocate(self, nbytes: int) -> cl.Buffer:
        """Large buffers come from NumPy, which asks for huge pages where drivers do not."""
        if nbytes < _HUGE:
            return super().allocate(nbytes)
        block = np.empty(nbytes + _PAGE, np.uint8)
        return self.share(block[-block.ctypes.data % _PAGE :][:nbytes])

    @reporting
    def share(self, memory: Bytes) -> cl.Buffer:
        access = cl.mem_flags.READ_WRITE if memory.flags.writeable else cl.mem_flags.READ_ONLY
        flags = access | cl.mem_flags.USE_HOST_PTR
        return self._lent(cl.Buffer(self.context, flags, hostbuf=memory), memory)

    def address(self, buffer: cl.Buffer) -> int:
        with self.map(buffer, 0, 1, "r") as memory:
            return memory.ctypes.data


class _Loan:
    """Dies with a buffer, which cannot be weakly referenced itself."""


def _drain(queue: cl.CommandQueue, process: int, *in_use: object) -> None:
    if process == os.getpid():  # a forked child has the queue, but not the threads that serve it
        with contextlib.suppress(cl.Error):
            queue.finish()


@reporting
def open_driver(
    device: cl.Device, options: Mapping[str, str], queue: cl.CommandQueue | None = None
) -> OpenCLDriver:
    schedule = choose(device, options)
    parts = (Images,) * bool(device.image_support) + (
        HostMemory if is_cpu(device) else OpenCLDriver,
    )
    context = queue.context if queue else cl.Context([device])  # Intel's queues do not keep theirs
    queue = queue or cl.CommandQueue(context, device)
    driver: OpenCLDriver = type("OpenCLDriver", parts, {})(queue, schedule)  # only what it can do
    return driver
