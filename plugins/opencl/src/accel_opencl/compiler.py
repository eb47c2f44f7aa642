"""Builds OpenCL C, through the disk cache, and lends out kernel objects."""

from __future__ import annotations

import warnings
from collections import defaultdict

import pyopencl as cl

import accel_sdk as accel
from accel_opencl.capabilities import divides_exactly


class Built:
    """A built program. Kernel objects hold arguments, so each launch borrows one of its own."""

    def __init__(self, program: cl.Program) -> None:
        self._program = program
        self._spare: defaultdict[str, list[cl.Kernel]] = defaultdict(list)

    def borrow(self, entry: str) -> cl.Kernel:
        try:
            return self._spare[entry].pop()
        except IndexError:  # pyopencl takes 0.3 ms to make one
            return cl.Kernel(self._program, entry)

    def give_back(self, entry: str, kernel: cl.Kernel) -> None:
        self._spare[entry].append(kernel)


def build(context: cl.Context, device: cl.Device, source: str) -> Built:
    options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * divides_exactly(device)
    cache = accel.DiskCache()
    key = (source, *options, device.name, device.driver_version, device.platform.version)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        if binary := cache.get(*key):
            try:
                return Built(cl.Program(context, [device], [binary]).build(options))
            except cl.Error:
                pass  # the driver refuses it, so build it afresh
        try:
            program = cl.Program(context, source).build(options, [device], cache_dir=False)
        except cl.Error as error:
            raise accel.CompileError(f"{device.name} refused the generated code: {error}") from None
    cache.put(program.binaries[program.devices.index(device)], *key)
    return Built(program)
