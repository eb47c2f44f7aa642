"""A whole backend: kernels as C, built by the system's compiler and called through ctypes.

It needs GCC 12 or clang 15, or later, and runs on one core.
"""

import ctypes
import functools
import math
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
BRIEF = 1_000_000  # iterations that are over too soon to need a thread that Ctrl-C can leave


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
    prefetch="__builtin_prefetch($a, 0, 2)",
    shuffle="__builtin_shufflevector($a, $b, $picks)",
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


def _launch(library: Any, entry: str, arguments: Sequence[Any], groups: int) -> Launch:
    function, values = library[entry], [_as_c(argument) for argument in arguments]

    def launch() -> None:
        for group in range(groups):
            library.ENTER(ctypes.c_int64(group))
            function(*values)

    return launch


def _iterations(body: ir.Body, uniforms: Mapping[str, Any], outer: bool = True) -> float:
    """A bound on how often loops turn in one launch, which is infinite if data decide that."""
    count = 1.0
    for statement in body:
        match statement:
            case ir.For(body=inner) | ir.Loop(inner) if outer and ir.find(inner, ir.Parallel):
                count += _iterations(inner, uniforms)  # each turn is launched by itself
            case ir.Parallel(axes, inner) | ir.Reduce(axes=axes, body=inner):
                count += _trips(axes, uniforms) * _iterations(inner, uniforms, False)
            case ir.For(axis, inner):
                count += _trips([axis], uniforms) * _iterations(inner, uniforms, False)
            case ir.If(_, then, otherwise):
                count += _iterations(then + otherwise, uniforms, outer)
            case ir.Block(body=inner):
                count += _iterations(inner, uniforms, outer)
            case ir.Loop():
                return math.inf
    return count


def _trips(axes: Sequence[ir.Range], uniforms: Mapping[str, Any]) -> float:
    counts = (ir.trips(axis, uniforms) for axis in axes)
    return math.prod(math.inf if count is None else max(count, 1) for count in counts)


class CDriver:
    """Buffers are byte arrays, and work is done by the time that it has been queued.

    The exception is a kernel that Ctrl-C has left running, which all later work waits for.
    """

    def __init__(self) -> None:
        self._worker = accel.WorkerThread()

    def allocate(self, nbytes: int) -> Bytes:
        return np.empty(nbytes, np.uint8)

    def upload(self, buffer: Bytes, offset: int, data: Bytes) -> None:
        self._worker.wait()
        buffer[offset : offset + data.size] = data

    def download(self, buffer: Bytes, offset: int, out: Bytes) -> None:
        self._worker.wait()
        out[:] = buffer[offset : offset + out.size]

    def copy(self, source: Bytes, start: int, target: Bytes, offset: int, nbytes: int) -> None:
        self._worker.wait()
        target[offset : offset + nbytes] = source[start : start + nbytes]

    def compile(self, programs: Sequence[ir.Program]) -> list[tuple[Any, Scheduled, ir.Program]]:
        module = SCHEDULE.generate(programs)
        library = _build(module.source)
        return [(library, *pair) for pair in zip(module.programs, programs, strict=True)]

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        library, scheduled, program = executable
        brief, worker = _iterations(program.body, uniforms) < BRIEF, self._worker

        def launcher(entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
            launch = _launch(library, entry, arguments, groups)
            return lambda: launch() if brief and not worker.busy else worker.run(launch)

        return scheduled.bind(self, launcher, views, uniforms)

    def source(self, program: ir.Program) -> str:
        return SCHEDULE.generate([program]).source

    def synchronize(self) -> None:
        self._worker.wait()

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
