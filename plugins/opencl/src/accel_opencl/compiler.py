"""Builds OpenCL C, through the disk cache, and lends out kernel objects."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_opencl import pocl_cache
from accel_opencl.capabilities import NO_CACHE, divides_exactly, is_pocl

T = TypeVar("T")

_FORMAT = "2"  # of a cached program: a line of notes, then the binary
_builder = accel.WorkerThread()
_FIRST_BUILD_MIB, _LATER_BUILD_MIB = 200, 32  # the first also loads the compiler
_BINARY_MIB = 288  # PoCL writes a binary into a block of 256, and crashes if it gets none
_compiler_loaded = False


class Built:
    """A built program. Kernel objects hold arguments, so each launch borrows one of its own."""

    def __init__(self, program: cl.Program, notes: str) -> None:
        self._program, self.notes = program, notes
        self._spare: defaultdict[str, list[cl.Kernel]] = defaultdict(list)

    def borrow(self, entry: str) -> cl.Kernel:
        try:
            return self._spare[entry].pop()
        except IndexError:  # pyopencl takes 0.3 ms to make one
            return cl.Kernel(self._program, entry)

    def give_back(self, entry: str, kernel: cl.Kernel) -> None:
        self._spare[entry].append(kernel)

    def group_limit(self, device: cl.Device) -> int | None:
        """The least limit among the kernels whose group size is above theirs, if there are any.

        A kernel that needs many registers may allow fewer items than its device does.
        """
        info, limits = cl.kernel_work_group_info, list[int]()
        for entry in filter(None, self._program.kernel_names.split(";")):
            kernel = self.borrow(entry)
            limit = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
            if limit < kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device)[0]:
                limits.append(limit)
            self.give_back(entry, kernel)
        return min(limits, default=None)


def build(
    context: cl.Context,
    device: cl.Device,
    source: str,
    options: Sequence[str] = (),
    survey: Callable[[cl.Program], str] | None = None,
    *,
    cacheable: bool = True,
) -> Built:
    """`survey` gives one line of notes on a newly built program, which is cached with it."""
    exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] * divides_exactly(device)
    options, cache = ["-w", *exact, *options], accel.DiskCache()
    key = (_FORMAT, source, *options, device.name, device.driver_version, device.platform.version)
    cacheable &= not re.search(r"^\s*#\s*include", source, re.MULTILINE)  # a file may have changed
    shared = None
    if is_pocl(device) and pocl_cache.is_off():
        cacheable = False
    elif is_pocl(device):
        shared = pocl_cache.CacheEntry(key)
        options.append(shared.option)

    def run(call: Callable[[], T]) -> T:
        # The lock is taken on the worker, whose call goes on after Ctrl-C.
        return _builder.run(shared.locked()(call) if shared else call)

    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        if cacheable and (entry := cache.get(*key)):
            line, _, binary = entry.partition(b"\n")
            try:
                program = run(lambda: cl.Program(context, [device], [binary]).build(options))
                return Built(program, line.decode())
            except cl.Error:
                pass  # the driver refuses it, so build it afresh
        _require_memory()
        try:
            program = run(lambda: cl.Program(context, source).build(options, [device], NO_CACHE))
        except cl.Error as error:
            log = re.search(r"Build on [^\n]*\n+(.*\S)\s*\(options: ", str(error), re.DOTALL)
            raise accel.CompileError(
                f"{device.name} cannot compile this:\n{log[1] if log else error}"
            ) from None
    notes = survey(program) if survey else ""
    if cacheable and _is_free(_BINARY_MIB):
        cache.put(f"{notes}\n".encode() + run(lambda: _binary(program, device)), *key)
    return Built(program, notes)


def _is_free(mebibytes: int) -> bool:
    try:
        mmap.mmap(-1, mebibytes << 20, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def _require_memory() -> None:
    """A compiler that runs out of memory takes the process with it."""
    global _compiler_loaded
    needed = _LATER_BUILD_MIB if _compiler_loaded else _FIRST_BUILD_MIB
    if not _is_free(needed):
        try:  # what dropped arrays gave back may still be with malloc, in pieces
            _ = [np.empty(1 << 20, np.uint8) for _ in range(needed)]
        except MemoryError:
            raise accel.AllocationError(
                f"out of memory: compiling a kernel needs {needed} MiB free on the host"
            ) from None
    _compiler_loaded = True


def _binary(program: cl.Program, device: cl.Device) -> bytes:
    # PoCL generates machine code when first asked for its size. pyopencl would ask with the GIL
    # held, which stops Ctrl-C and every other thread, so ask its OpenCL library first.
    with contextlib.suppress(AttributeError):  # Windows does not show a module's imports
        sizes = (ctypes.c_size_t * program.num_devices)()
        ctypes.CDLL(cl._cl.__file__).clGetProgramInfo(  # noqa: SLF001
            ctypes.c_void_p(program.int_ptr),
            cl.program_info.BINARY_SIZES,
            ctypes.c_size_t(ctypes.sizeof(sizes)),
            sizes,
            None,
        )
    return program.binaries[program.devices.index(device)]
