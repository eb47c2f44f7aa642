"""The driver: buffers are byte arrays, and work is done by the time that its call returns."""

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from accel_cpu import arguments, dialect, machine, native, pool
from accel_cpu.compiler import Compiler, Library
from accel_cpu.pool import Pool, Task
from accel_sdk import ir
from accel_sdk.codegen import CpuSchedule, Scheduled
from accel_sdk.protocols import Bytes, Launch, MapMode, Update, View

_ALIGNMENT = 64


class Executable(NamedTuple):
    library: Library
    scheduled: Scheduled
    most_operations: Callable[[Mapping[str, Any]], int]


class CpuDriver:
    takes_ndarrays = True

    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.compiler, self.threads = compiler, threads
        self.schedule = CpuSchedule(
            dialect=dialect.dialect(compiler),
            cores=os.cpu_count() or 1,  # all the machine's, so that `threads` changes no bit
            threads=threads,
            vector_bytes=compiler.vector_bytes,
            cache_bytes=machine.cache_bytes(),
        )
        self._pool: Pool | None = None
        self._scratch: Callable[[], Bytes | None] = lambda: None

    def _build(self, sources: Sequence[str]) -> list[Library]:
        """The first batch also builds the pool, beside the kernels."""
        extra = [pool.SOURCE] * (self._pool is None)
        options, jobs = dialect.options(self.compiler), machine.allowed_cores()
        libraries = self.compiler.build([*sources, *extra], options, jobs)
        if self._pool is None:
            self._pool = Pool(libraries[-1], self.threads)
        return libraries[: len(sources)]

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            self._build([])
        assert self._pool is not None
        return self._pool

    def allocate(self, nbytes: int) -> Bytes:
        block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        return block[-arguments.address(block) % _ALIGNMENT :][:nbytes]

    def share(self, memory: Bytes) -> Bytes:
        return memory

    def upload(self, buffer: Bytes, offset: int, data: Bytes) -> None:
        self.synchronize()
        buffer[offset : offset + data.size] = data

    def download(self, buffer: Bytes, offset: int, out: Bytes) -> None:
        self.synchronize()
        out[:] = buffer[offset : offset + out.size]

    def copy(
        self, source: Bytes, source_offset: int, target: Bytes, offset: int, nbytes: int
    ) -> None:
        self.upload(target, offset, source[source_offset : source_offset + nbytes])

    def map(
        self, buffer: Bytes, offset: int, nbytes: int, mode: MapMode
    ) -> contextlib.AbstractContextManager[Bytes]:
        self.synchronize()
        return contextlib.nullcontext(buffer[offset : offset + nbytes])

    def source(self, program: ir.Program) -> str:
        return self.schedule.generate([program]).source

    def compile(self, programs: Sequence[ir.Program]) -> list[Executable]:
        """A library for each, so that all cores compile, and the cache serves any other batch."""
        modules = [self.schedule.generate([program]) for program in programs]
        libraries = self._build([module.source for module in modules])
        return [
            Executable(library, module.programs[0], _most_operations(program))
            for library, module, program in zip(libraries, modules, programs, strict=True)
        ]

    def bind(
        self, executable: Executable, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        return self._task(executable, views, uniforms, [])

    def prepare(
        self, executable: Executable, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> tuple[Launch, Update]:
        blocks: list[tuple[Any, Sequence[Any]]] = []
        task = self._task(executable, views, uniforms, blocks)
        return task, arguments.updater(blocks)

    def _task(
        self,
        executable: Executable,
        views: Sequence[View],
        uniforms: Mapping[str, Any],
        blocks: list[tuple[Any, Sequence[Any]]],
    ) -> Task:
        """Adds to `blocks` the memory of each launch's arguments, and the arguments."""

        def launcher(entry: str, given: Sequence[Any], groups: int, size: int) -> Launch:
            library = executable.library
            blocks.append((block := arguments.packed(given), given))
            return pool.launch(self.pool, library.address(entry), block, groups, library, given)

        task = executable.scheduled.bind(_SharingScratch(self), launcher, views, uniforms)  # type: ignore[arg-type]
        assert isinstance(task, Task)
        task.operations = min(executable.most_operations(uniforms), 2 * pool.BRIEF)
        return task

    def scratch(self, nbytes: int) -> Bytes:
        """Tasks run one at a time, so all can use the same memory, which stays in the cache."""
        memory = self._scratch()
        if memory is None or memory.size < nbytes:
            memory = self.allocate(nbytes + nbytes // 4)
            self._scratch = weakref.ref(memory)
        return memory

    def capture(self, launches: Sequence[Launch]) -> Launch:
        parts: list[Launch] = []
        for ours, group in itertools.groupby(launches, self._is_ours):
            neighbours: list[Any] = list(group)
            parts += [pool.sequence(self.pool, neighbours)] if ours else neighbours
        if len(parts) > 1:
            return functools.partial(_in_turn, parts, 1)
        return parts[0] if parts else pool.sequence(self.pool, [])

    def repeat(self, launch: Launch, times: int) -> Launch:
        if self._is_ours(launch):
            return pool.sequence(self.pool, [launch], times)
        return functools.partial(_in_turn, [launch], times)

    def repeat_while(self, launch: Launch, buffer: Bytes, offset: int) -> Launch:
        assert isinstance(launch, Task)
        return pool.loop(self.pool, launch, buffer.ctypes.data + offset, buffer)

    def _is_ours(self, launch: Launch) -> TypeGuard[Task]:
        return isinstance(launch, Task) and launch.pool is self._pool

    def type_name(self, dtype: ir.DType) -> str:
        return native.type_name(dtype)

    def build(self, source: str, options: Sequence[str]) -> native.CModule:
        return native.CModule(self.compiler, self.pool, source, options)

    def synchronize(self) -> None:
        if self._pool is not None:
            self._pool.wait()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


class _SharingScratch:
    """The driver as a schedule sees it, which allocates only scratch memory."""

    def __init__(self, driver: CpuDriver) -> None:
        self.allocate, self.capture = driver.scratch, driver.capture
        self.repeat, self.repeat_while = driver.repeat, driver.repeat_while


def _most_operations(program: ir.Program) -> Callable[[Mapping[str, Any]], int]:
    """A float's remainder may take a few steps for each of 2,000 exponents."""
    return ir.operations(program.body, guess=pool.BRIEF, remainder=1 << 12)


def _in_turn(launches: Sequence[Launch], times: int) -> None:
    for _ in range(times):
        for launch in launches:
            launch()
