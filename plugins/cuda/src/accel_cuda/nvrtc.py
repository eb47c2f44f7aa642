"""CUDA source to machine code, with no toolkit and no GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs

import accel_sdk as accel

_builder = accel.WorkerThread()


@attrs.frozen
class Compiled:
    cubin: bytes
    ptx: str
    log: str


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise accel.DeviceError(
            f"NVRTC cannot be loaded ({reason}): pip install cuda-bindings nvidia-cuda-nvrtc"
        ) from None
    return nvrtc


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_bindings(), f"nvrtc{name}")(*arguments)
    if status:
        raise accel.CompileError(f"nvrtc{name} failed: {status.name}")
    return list(results)


def _output(program: Any, kind: str) -> bytes:
    (size,) = _call(f"Get{kind}Size", program)
    _call(f"Get{kind}", program, buffer := bytes(size))
    return buffer


def version() -> tuple[int, int]:
    major, minor = _call("Version")
    return major, minor


def architecture(major: int, minor: int) -> int:
    """The newest that NVRTC knows and that a device of this compute capability runs."""
    (known,) = _call("GetSupportedArchs")
    if fitting := [each for each in known if 10 * major <= each <= 10 * major + minor]:
        return int(max(fitting))
    remedy = "update nvidia-cuda-nvrtc" if 10 * major > min(known) else "use it through OpenCL"
    raise accel.DeviceError(
        "NVRTC {}.{} cannot compile for this GPU".format(*version())
        + f", whose compute capability is {major}.{minor}: {remedy}"
    )


def compile(source: str, architecture: int, options: Sequence[str] = ()) -> Compiled:
    return _builder.run(lambda: _compile(source, architecture, options))


def _compile(source: str, architecture: int, options: Sequence[str]) -> Compiled:
    (program,) = _call("CreateProgram", source.encode(), b"kernels.cu", 0, [], [])
    try:
        flags = [flag.encode() for flag in (f"--gpu-architecture=sm_{architecture}", *options)]
        (status,) = _bindings().nvrtcCompileProgram(program, len(flags), flags)
        log = _output(program, "ProgramLog").decode(errors="replace").rstrip("\0\n")
        if status:
            raise accel.CompileError(f"NVRTC refused the code ({status.name}):\n{log}")
        return Compiled(_output(program, "CUBIN"), _output(program, "PTX").decode(), log)
    finally:
        _call("DestroyProgram", program)
