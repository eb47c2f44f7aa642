"""A whole backend: kernels as C, built by the system's compiler and called through ctypes.

It needs GCC 12 or clang 15, or later, and runs on one core.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.codegen import CpuSchedule, Dialect, Scheduled
from accel_sdk.protocols import Backend, Bytes, DeviceInfo, Launch, View

COMPILER = os.environ.get("CC", "cc")
FLAGS = ("-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-w")


def _reinterpreted(source: str, target: str) -> str:
    return f"union {{ {source} from; {target} to; }} both = {{a}};\nreturn both.to;"


DIALECT = Dialect(
    types={f"{u[:1] or 'i'}{n}": f"{u}int{n}_t" for u in ("", "u") for n in (8, 16, 32, 64)}
    | {"f32": "float", "f64": "double"},
    preamble="".join(f"#include <{name}.h>\n" for name in ("math", "stdbool", "stdint"))
    + "_Thread_local int64_t GROUP;\nvoid ENTER(int64_t group) { GROUP = group; }\n",
    kernel="void",
    function="static inline",
    float32_suffix="f",
    int64_suffix="LL",
    group="GROUP",
    helpers={
        "bits_f32": _reinterpreted("float", "uint32_t"),
        "f32_from_bits": _reinterpreted("uint32_t", "float"),
        "f32_from_f16": _reinterpreted("uint16_t", "_Float16"),
        "f16_from_f32": _reinterpreted("_Float16", "uint16_t"),
        "f16_from_f64": _reinterpreted("_Float16", "uint16_t"),
    },
    overrides={"cbrt_f64": "return cbrtl(a);"},  # glibc's cbrt is less accurate than the limit
)
SCHEDULE = CpuSchedule(dialect=DIALECT, cores=1, vector_bytes=16)


def _run(*arguments: str, source: str = "") -> str:
    done = subprocess.run([COMPILER, *arguments], input=source, capture_output=True, text=True)
    if done.returncode:
        raise accel.CompileError(f"{COMPILER} failed: {done.stderr}")
    return done.stdout


@functools.cache
def _version() -> str:
    return _run("--version").partition("\n")[0]


def _build(source: str) -> ctypes.CDLL:
    cache, key = accel.DiskCache(), (source, *FLAGS, _version(), os.uname().machine)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        if binary := cache.get(*key):
            path.write_bytes(binary)
        else:
            _run(*FLAGS, "-shared", "-fPIC", "-xc", "-", "-o", str(path), "-lm", source=source)
            cache.put(path.read_bytes(), *key)
        return ctypes.CDLL(str(path))


def _as_c(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data_as(ctypes.c_void_p)  # which keeps the buffer alive
    if argument is None:
        return None
    plain = argument.view(np.uint16) if argument.dtype == np.float16 else argument
    return np.ctypeslib.as_ctypes_type(plain.dtype)(plain.item())


def _launcher(library: Any, entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
    function, values = library[entry], [_as_c(argument) for argument in arguments]

    def launch() -> None:
        for group in range(groups):
            library.ENTER(ctypes.c_int64(group))
            function(*values)

    return launch


class CDriver:
    """Buffers are byte arrays, and work is done by the time that it has been queued."""

    def allocate(self, nbytes: int) -> Bytes:
        return np.empty(nbytes, np.uint8)

    def upload(self, buffer: Bytes, offset: int, data: Bytes) -> None:
        buffer[offset : offset + data.size] = data

    def download(self, buffer: Bytes, offset: int, out: Bytes) -> None:
        out[:] = buffer[offset : offset + out.size]

    def copy(self, source: Bytes, start: int, target: Bytes, offset: int, nbytes: int) -> None:
        target[offset : offset + nbytes] = source[start : start + nbytes]

    def compile(self, programs: Sequence[ir.Program]) -> list[tuple[ctypes.CDLL, Scheduled]]:
        module = SCHEDULE.generate(programs)
        library = _build(module.source)
        return [(library, scheduled) for scheduled in module.programs]

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        library, scheduled = executable
        return scheduled.bind(self, functools.partial(_launcher, library), views, uniforms)

    def source(self, program: ir.Program) -> str:
        return SCHEDULE.generate([program]).source

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def close(self) -> None:
        """Nothing is held."""


class CBackend:
    name = "c"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        if shutil.which(COMPILER) is None:
            raise accel.DeviceError(f"there is no `{COMPILER}`: install GCC, or set $CC")
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        info = DeviceInfo(
            name="one core of the host",
            kind="cpu",
            driver=_version(),
            memory=memory,
            max_allocation=memory,
            survives_fork=True,
        )
        return [info]

    def open(self, index: int, options: Mapping[str, str]) -> CDriver:
        if options:
            raise accel.UsageError(f"the c backend has no options, so no `{min(options)}`")
        return CDriver()


@accel.hookimpl
def accel_backends() -> list[Backend]:
    return [CBackend()]
