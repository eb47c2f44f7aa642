"""Offers the host's processor as a device, if there is a compiler for it."""

import os
from collections.abc import Mapping

import accel_sdk as accel
from accel_cpu import machine
from accel_sdk.protocols import DeviceInfo, Driver

_MAX_THREADS = 1024


class CpuBackend:
    name = "cpu"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        if os.name != "posix":
            raise accel.DeviceError("it needs Linux or macOS: on Windows, use WSL or OpenCL")
        from accel_cpu.compiler import find_compiler

        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        info = DeviceInfo(
            name=machine.name(),
            kind="cpu",
            driver=find_compiler().version,
            memory=memory,
            max_allocation=memory,
            priority=20,  # above OpenCL on the same processor
            survives_fork=True,
            unaligned=True,
            fetching_atomics=True,
        )
        return [info]

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        from accel_cpu.compiler import find_compiler
        from accel_cpu.driver import CpuDriver

        threads = options.get("threads") or str(min(machine.allowed_cores(), _MAX_THREADS))
        if set(options) - {"threads"} or threads not in map(str, range(1, _MAX_THREADS + 1)):
            given = ",".join(f"{key}={value}" for key, value in options.items())
            raise accel.UsageError(
                f"the cpu backend's only option is threads=N, from 1 to {_MAX_THREADS}, not {given}"
            )
        return CpuDriver(find_compiler(), int(threads))


@accel.hookimpl
def accel_backends() -> list[CpuBackend]:
    """The hook by which the SDK finds this backend."""
    return [CpuBackend()]
