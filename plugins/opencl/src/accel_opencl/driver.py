"""One OpenCL device, with one in-order queue."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from struct import Struct
from typing import Any

import attrs
import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_opencl import compiler
from accel_opencl.backlog import EventBacklog
from accel_opencl.capabilities import is_pocl_on_a_cpu
from accel_opencl.errors import reporting, translated
from accel_sdk import ir
from accel_sdk.codegen import GpuSchedule, Schedule, Scheduled
from accel_sdk.protocols import Bytes, Launch, MapMode, Slot, Update, View

_PAGE, _HUGE = 1 << 12, 1 << 22
_MAP_FLAGS: dict[str, Any] = {
    "r": cl.map_flags.READ,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
    "w": cl.map_flags.WRITE_INVALIDATE_REGION,
}


class OpenCLDriver:
    allocation = 0  # the flags that have memory allocated as soon as it is created

    def __init__(self, queue: cl.CommandQueue, schedule: Schedule) -> None:
        self.backlog, self.schedule = EventBacklog(queue), schedule
        self._queue, self.device, self.context = queue, queue.device, queue.context
        self.allocated = 0
        self._numbers: dict[int, int] = {}  # of the buffers that have been given an address
        # A driver that is still at work while the interpreter shuts down may crash it.
        self._close = weakref.finalize(self, self.backlog.drain)

    @property
    def queue(self) -> cl.CommandQueue:
        """For other code to queue its own commands on."""
        self.backlog.shared = True
        return self._queue

    @reporting
    def allocate(self, nbytes: int) -> cl.Buffer:
        self.backlog.allocating(nbytes)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        self.allocated += nbytes
        # Drivers allocate at first use, which is too late to report that they cannot.
        self.backlog.last = cl.enqueue_migrate_mem_objects(
            self._queue, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED
        )
        return buffer

    @reporting
    def upload(self, buffer: cl.Buffer, offset: int, data: Bytes) -> None:
        self.backlog.wait(
            cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset, is_blocking=False)
        )

    @reporting
    def download(self, buffer: cl.Buffer, offset: int, out: Bytes) -> None:
        self.backlog.wait(
            cl.enqueue_copy(self._queue, out, buffer, src_offset=offset, is_blocking=False)
        )

    @reporting
    def copy(
        self, source: cl.Buffer, source_offset: int, target: cl.Buffer, offset: int, nbytes: int
    ) -> None:
        self.backlog.last = cl.enqueue_copy(
            self._queue,
            target,
            source,
            byte_count=nbytes,
            src_offset=source_offset,
            dst_offset=offset,
        )
        self.backlog.queued(self.backlog.cost(nbytes))

    def source(self, program: ir.Program) -> str:
        return self.schedule.generate([program]).source

    def compile(self, programs: Sequence[ir.Program]) -> list[tuple[compiler.Built, Scheduled]]:
        return self._compile(programs, self.schedule)

    def _compile(
        self, programs: Sequence[ir.Program], schedule: Schedule
    ) -> list[tuple[compiler.Built, Scheduled]]:
        module = schedule.generate(programs)
        # A GPU's program has entry points for every size, of which a step launches few. For our
        # cache PoCL would generate code for all. Left alone it does as they launch, and caches it.
        lazy = isinstance(schedule, GpuSchedule) and is_pocl_on_a_cpu(self.device)
        built = compiler.build(self.context, self.device, module.source, cacheable=not lazy)
        if not isinstance(schedule, GpuSchedule) or not (limit := built.group_limit(self.device)):
            return [(built, scheduled) for scheduled in module.programs]
        if len(programs) > 1:  # so that a program's groups do not depend on its company
            return [self._compile([program], schedule)[0] for program in programs]
        return self._compile(programs, attrs.evolve(schedule, max_group_size=limit))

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

    @reporting
    def prepare(
        self,
        executable: tuple[compiler.Built, Scheduled],
        views: Sequence[View],
        uniforms: Mapping[str, Any],
    ) -> tuple[Launch, Update]:
        (built, scheduled), buffer_slots, number_slots = executable, [], []
        latest: dict[int, bytes] = {}

        def launcher(entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
            launch = self.launcher(built, entry, arguments, (groups,), (size,))
            set_argument = vars(launch)["kernel"].set_arg
            for at, slot in enumerate(arguments):
                if type(slot) is Slot and slot.code:
                    number_slots.append((set_argument, at, slot.number, Struct(slot.code).pack))
                elif type(slot) is Slot:
                    buffer_slots.append((set_argument, at, slot.number))
            return launch

        def update(buffers: Sequence[Any], numbers: Sequence[Any]) -> None:
            try:
                for set_argument, at, n in buffer_slots:
                    set_argument(at, buffers[n])
                for slot, (set_argument, at, n, pack) in enumerate(number_slots):
                    if (packed := pack(numbers[n])) != latest.get(slot):  # pyopencl takes 15 µs
                        set_argument(at, packed)
                        latest[slot] = packed
            except cl.Error as error:
                raise translated(error) from error

        return scheduled.bind(self, launcher, views, uniforms), update

    def launcher(
        self,
        built: compiler.Built,
        entry: str,
        arguments: Sequence[Any],
        groups: tuple[int, ...],
        group: tuple[int, ...],
    ) -> Launch:
        kernel, scalars = built.borrow(entry), []
        for position, argument in enumerate(arguments):
            if isinstance(argument, np.generic):
                # pyopencl takes 20 µs to recognise a NumPy scalar, and none to take its bytes.
                argument = argument.tobytes()
            if type(argument) is bytes:
                scalars.append(argument)
            if type(argument) is not Slot:
                kernel.set_arg(position, argument)
        enqueue, queue, backlog = cl.enqueue_nd_range_kernel, self._queue, self.backlog
        items = tuple(map(operator.mul, groups, group))
        cost = backlog.cost((id(built), entry, items, *scalars))

        def launch() -> None:
            try:
                backlog.last = enqueue(queue, kernel, items, group)
            except cl.Error as error:
                raise translated(error) from error
            backlog.queued(cost)

        vars(launch)["kernel"] = kernel
        vars(launch)["arguments"] = arguments  # a kernel does not keep its buffers alive
        vars(launch)["loan"] = backlog.on_drop(functools.partial(built.give_back, entry, kernel))
        return launch

    @contextlib.contextmanager
    def map(self, buffer: cl.Buffer, offset: int, nbytes: int, mode: MapMode) -> Iterator[Bytes]:
        with reporting:
            flags, byte = _MAP_FLAGS[mode], np.dtype(np.uint8)
            mapping: Any = cl.enqueue_map_buffer(
                self._queue, buffer, flags, offset, (nbytes,), byte, is_blocking=False
            )
        memory, mapped = mapping
        try:
            self.backlog.wait(mapped)
            yield memory
        finally:
            with reporting:
                self.backlog.last = memory.base.release(self._queue)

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
        for event in data.events:
            self.backlog.wait(event)
        if data.queue is not None and data.queue != self._queue:
            marker = cl.enqueue_marker(data.queue)
            data.queue.flush()
            self.backlog.wait(marker)
        buffer: Any = cl.Buffer.from_int_ptr(memory.int_ptr, retain=True)
        strides = tuple(stride // size for stride in data.strides)
        view = View(self._lent(buffer, data), data.dtype, data.shape, strides, data.offset // size)
        return view, self.address(buffer)

    def _lent(self, buffer: cl.Buffer, owner: object, borrowed: bool = True) -> cl.Buffer:
        """Keeps `owner` until `buffer` has been dropped, and the work on it is done."""
        vars(buffer)["loan"] = self.backlog.hold(owner, buffer.size, borrowed)
        return buffer

    def synchronize(self) -> None:
        self.backlog.finish()

    def close(self) -> None:
        self._close()


class HostMemory(OpenCLDriver):
    """A CPU device, whose memory is the host's."""

    # Without this PoCL allocates at first use, and aborts if it cannot.
    allocation = cl.mem_flags.ALLOC_HOST_PTR

    @reporting
    def allocate(self, nbytes: int) -> cl.Buffer:
        """Large buffers come from NumPy, which asks for huge pages where drivers do not."""
        self.allocated += nbytes
        if nbytes < _HUGE:
            self.backlog.allocating(nbytes)
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | self.allocation, nbytes)
        block = np.empty(nbytes + _PAGE, np.uint8)
        aligned = block[-block.ctypes.data % _PAGE :][:nbytes]
        return self._lent(self._over(aligned), block, borrowed=False)

    @reporting
    def share(self, memory: Bytes) -> cl.Buffer:
        return self._lent(self._over(memory), memory)

    def _over(self, memory: Bytes) -> cl.Buffer:
        access = cl.mem_flags.READ_WRITE if memory.flags.writeable else cl.mem_flags.READ_ONLY
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def address(self, buffer: cl.Buffer) -> int:
        with self.map(buffer, 0, 1, "r") as memory:
            return memory.ctypes.data
