"""Hand-written CUDA C++: its modules, and their launches."""

import json
import math
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_cuda import nvrtc, signatures
from accel_cuda.context import Context, address_of
from accel_cuda.exchange import ordered
from accel_cuda.launches import Queued, kernel_launch
from accel_sdk import ir
from accel_sdk.protocols import Entry, Grid, Launch, Parameter, View

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_OTHERS = {"b1": "bool", "i1": "signed char", "f2": "__half", "f4": "float", "f8": "double"}


def type_name(dtype: ir.DType) -> str:
    integer = "unsigned " * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]
    return _OTHERS.get(dtype.str[1:], integer)


def _compiled(context: Context, source: str, options: Sequence[str]) -> tuple[bytes, Any]:
    architecture, cache = context.architecture, accel.DiskCache()
    key = ("surveyed", source, *options, f"sm_{architecture}", f"NVRTC {nvrtc.version()}")
    cacheable = not re.search(r"^\s*#\s*include", source, re.MULTILINE)  # a file may have changed
    if not cacheable or (entry := cache.get(*key)) is None:
        compiled = nvrtc.compile(source, architecture, options)
        survey = signatures.introspect(source, compiled.ptx, architecture, options)
        entry = f"{json.dumps(survey)}\n".encode() + compiled.cubin
        if cacheable:
            cache.put(entry, *key)
    line, _, cubin = entry.partition(b"\n")
    return cubin, json.loads(line)


def _parameter(row: signatures.Row, constant: str = "") -> Parameter:
    dtype = np.dtype(f"{chr(row['kind'])}{row['element']}") if row["kind"] else None
    element = "a struct" if dtype is None else type_name(dtype)
    pointer = bool(row["pointer"])
    return Parameter(
        name=constant or row["name"],
        spelling=row.get("spelling") or element + " *" * pointer,
        kind="constant" if constant else "pointer" if pointer else "value",
        dtype=dtype,
        size=row["size"],
        alignment=row["alignment"],
        writable=pointer and not row["fixed"] and not constant,
        # cudaTextureObject_t is only another name for this integer.
        texture=0 if not pointer and not constant and dtype == np.uint64 else None,
    )


class CudaModule:
    def __init__(self, context: Context, source: str, options: Sequence[str]) -> None:
        cubin, survey = _compiled(context, source, options)
        self._context, self._lock = context, threading.Lock()
        self._kernels, self._constants = survey["kernels"], survey["constants"]
        self.constants = {name: _parameter(row, name) for name, (_, row) in self._constants.items()}
        self._module = context.module(cubin)
        with context:
            self.entries = {name: self._entry(*found) for name, found in self._kernels.items()}

    def _entry(self, symbol: str, rows: Sequence[signatures.Row]) -> Entry:
        kernel = self._module.kernel(symbol)
        most = self._context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        shared = most - kernel.attribute("SHARED_SIZE_BYTES")
        size = kernel.attribute("MAX_THREADS_PER_BLOCK")
        return Entry(tuple(map(_parameter, rows)), size, shared)

    def bind(
        self, entry: str, grid: Grid, arguments: Sequence[Any], constants: Mapping[str, View]
    ) -> Launch:
        context, (symbol, rows), shared = self._context, self._kernels[entry], sum(grid.shared)
        packed = bytearray()
        for row, argument in zip(rows, arguments, strict=True):
            if not isinstance(argument, bytes):
                at = address_of(argument) if isinstance(argument, View) else argument[0].address
                argument = np.uint64(at).tobytes()
            packed += bytes(-len(packed) % row["value_alignment"]) + argument
        with context:
            function, limit = self._module.kernel(symbol), "MAX_DYNAMIC_SHARED_SIZE_BYTES"
            if shared > function.attribute(limit):  # beyond 48 KiB, a kernel has to ask
                function.set_attribute(limit, shared)
            fills = [
                (self._module.address(self._constants[name][0]), address_of(view), nbytes)
                for name, view in constants.items()
                if (nbytes := view.dtype.itemsize * math.prod(view.shape))
            ]
        groups, size = _three(*grid.groups), _three(*grid.group_size)
        whole = [np.frombuffer(bytes(packed), np.uint8)]
        kernel = kernel_launch(context, self._module, symbol, whole, groups, size, shared)
        kernel = Queued(context, kernel.queue, (arguments, constants), kernel.cost)

        def filled() -> None:
            with self._lock, context:  # no other step's constants may come between
                for fill in fills:
                    context.binding.copy(*fill, context.stream)
                kernel.queue(context.stream)
            context.backlog.queued(kernel.cost)

        views = [value for value in (*arguments, *constants.values()) if isinstance(value, View)]
        return ordered(context, [view.buffer for view in views], filled if fills else kernel)


def _three(x: int, y: int = 1, z: int = 1) -> tuple[int, int, int]:
    return x, y, z
