"""Record the source of every cubin that NVRTC makes, since the emulator cannot run a cubin.

Python imports this module at start-up, so subprocesses record too. NVRTC is patched only when a
program imports it, which leaves tests of lazy imports undisturbed.
"""

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def record_compilations(nvrtc: Any) -> None:
    import hashlib
    import json
    import tempfile

    create_program, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    records = os.environ["CUDA_EMULATOR_RECORDS"]
    sources: dict[int, str] = {}

    def output(program: Any, kind: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{kind}Size")(program)
        buffer = bytes(size)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer

    def create(src: bytes, *args: Any, **kwargs: Any) -> Any:
        status, program = create_program(src, *args, **kwargs)
        if not status:
            sources[int(program)] = src.decode().rstrip("\0")
        return status, program

    def compile_and_record(prog: Any, numOptions: int, options: list[bytes] | None) -> Any:
        (status,) = compile_program(prog, numOptions, options)
        if not status and (cubin := output(prog, "CUBIN")):
            record = {
                "source": sources[int(prog)],
                "options": [option.decode() for option in options or ()],
                "ptx": output(prog, "PTX").decode(),
            }
            with tempfile.NamedTemporaryFile("w", dir=records, delete=False) as file:
                json.dump(record, file)
            os.replace(file.name, f"{records}/{hashlib.sha256(cubin).hexdigest()}.json")
        return (status,)

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = create, compile_and_record


class RecordingLoader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        record_compilations(module)


class NvrtcFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "cuda.bindings.nvrtc" else None
        if spec and spec.origin:
            spec.loader = RecordingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, NvrtcFinder())
