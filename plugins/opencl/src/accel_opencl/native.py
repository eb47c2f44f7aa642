"""Hand-written OpenCL C: its signatures, and its launches."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_opencl import compiler
from accel_opencl.driver import OpenCLDriver
from accel_opencl.errors import reporting
from accel_sdk import ir
from accel_sdk.protocols import Entry, Grid, Launch, Parameter, View

SCALARS = dict(
    zip(
        "char short int long uchar ushort uint ulong half float double".split(),
        map(np.dtype, "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()),
        strict=True,
    )
)
_WIDTHS = ("", "2", "3", "4", "8", "16")
_SPACES: dict[int, str] = {
    cl.kernel_arg_address_qualifier.GLOBAL: "pointer",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "shared",
}


class Building(OpenCLDriver):
    """The part of a driver that compiles hand-written source."""

    def type_name(self, dtype: ir.DType) -> str:
        return next((name for name, each in SCALARS.items() if each == dtype), "uchar")

    @reporting
    def build(self, source: str, options: Sequence[str]) -> OpenCLModule:
        return OpenCLModule(self, source, options)


class OpenCLModule:
    def __init__(self, driver: OpenCLDriver, source: str, options: Sequence[str]) -> None:
        self.constants: Mapping[str, Parameter] = {}  # the host fills only a kernel's parameters
        self._driver = driver
        options = [*options, "-cl-kernel-arg-info"]
        # A program that is loaded from a binary need not know its signatures, so they are kept too.
        survey = functools.partial(_introspect, driver, source, options)
        self._built = compiler.build(driver.context, driver.device, source, options, survey)
        self._rows: dict[str, list[dict[str, Any]]] = json.loads(self._built.notes)
        self.entries = {name: self._entry(name) for name in self._rows}

    def _entry(self, name: str) -> Entry:
        device, info = self._driver.device, cl.kernel_work_group_info
        kernel = self._built.borrow(name)
        parameters = tuple(
            attrs.evolve(Parameter(**row), dtype=SCALARS.get(row["dtype"]))
            for n, row in enumerate(self._rows[name])
            if not self._is_sampler(name, n)
        )
        size = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        used = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        self._built.give_back(name, kernel)
        return Entry(parameters, size, device.local_mem_size - used)

    def _is_sampler(self, entry: str, position: int) -> bool:
        """Whether a parameter is the sampler of the image before it, which one Texture fills."""
        pair = self._rows[entry][max(position - 1, 0) : position + 1]
        return len(pair) == 2 and (pair[0]["kind"], pair[1]["spelling"]) == ("texture", "sampler_t")

    @reporting
    def bind(
        self, entry: str, grid: Grid, arguments: Sequence[Any], constants: Mapping[str, View]
    ) -> Launch:
        values, shared, given = list[Any](), iter(grid.shared), iter(arguments)
        pointers = _Pointers(self._driver)
        for parameter in self.entries[entry].parameters:
            value: Any = cl.LocalMemory(next(shared)) if parameter.kind == "shared" else next(given)
            if parameter.kind == "texture":
                values += value[: 1 + self._is_sampler(entry, len(values) + 1)]
            elif isinstance(value, View):
                values.append(pointers.to(value, f"{entry}: `{parameter.name}`", parameter))
            else:
                values.append(value)
        launch = self._driver.launcher(self._built, entry, values, grid.groups, grid.group_size)
        return pointers.around(launch)


class _Pointers:
    """OpenCL has no pointer into a buffer but a sub-buffer, which must be well aligned.

    Any other view goes through a buffer of its own.
    """

    def __init__(self, driver: OpenCLDriver) -> None:
        self.driver = driver
        self.spans: dict[tuple[Any, int, int], tuple[cl.Buffer, bool]] = {}  # and if it is staged
        self.written: set[tuple[Any, int, int]] = set()

    def to(self, view: View, what: str, parameter: Parameter) -> cl.Buffer:
        size, limit = view.dtype.itemsize, self.driver.device.max_constant_buffer_size
        span = buffer, start, nbytes = view.buffer, view.offset * size, size * math.prod(view.shape)
        if parameter.kind == "constant" and nbytes > limit:
            raise accel.UsageError(
                f"{what} is {nbytes:,} bytes, but constant memory holds only {limit:,}: "
                "declare it __global"
            )
        if parameter.writable:
            self.written.add(span)
        if span not in self.spans:
            whole = not start and (parameter.kind != "constant" or buffer.size <= limit)
            self.spans[span] = (buffer, False) if whole or not nbytes else self._part(*span)
        for other, (_, staged) in self.spans.items():
            clash = other != span and other[0] == buffer and -other[2] < other[1] - start < nbytes
            if clash and (staged or self.spans[span][1]) and self.written & {span, other}:
                raise accel.UsageError(
                    f"{what} overlaps another argument at an offset that OpenCL cannot point to: "
                    "pass the whole array and the offset"
                )
        return self.spans[span][0]

    def _part(self, buffer: cl.Buffer, start: int, nbytes: int) -> tuple[cl.Buffer, bool]:
        if start % (self.driver.device.mem_base_addr_align // 8) == 0:
            with contextlib.suppress(cl.Error):  # a sub-buffer has none of its own
                return buffer.get_sub_region(start, nbytes), False
        return self.driver.allocate(nbytes), True

    def around(self, launch: Launch) -> Launch:
        """It also keeps the whole buffers alive, as a sub-buffer does not keep their owners."""
        staged = [(span, own) for span, (own, is_staged) in self.spans.items() if is_staged]

        def run() -> None:
            for (buffer, start, nbytes), own in staged:
                self.driver.copy(buffer, start, own, 0, nbytes)
            launch()
            for span, own in staged:
                if span in self.written:
                    self.driver.copy(own, 0, *span)

        return run


def _introspect(
    driver: OpenCLDriver, source: str, options: Sequence[str], program: cl.Program
) -> str:
    """Each kernel's parameters, as JSON."""
    info = cl.kernel_arg_info
    asked = info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER
    found: dict[str, list[Any]] = {
        kernel.function_name: [
            [kernel.get_arg_info(n, what) for what in (*asked, info.ACCESS_QUALIFIER)]
            for n in range(kernel.num_args)
        ]
        for kernel in (program.all_kernels() if program.num_kernels else ())
    }
    names = {row[1].rstrip("* ") for rows in found.values() for row in rows}
    types = {name: _builtin(name) for name in names}
    if own := sorted(name for name, known in types.items() if known is None):
        types |= _measure(driver, source, options, own)
    rows = {name: [_parameter(types, *row) for row in rows] for name, rows in found.items()}
    return json.dumps(rows)


def _builtin(name: str) -> tuple[str | None, int, int] | None:
    """The element, size and alignment of one of the language's own types."""
    if (match := re.fullmatch(r"([a-z]+)(\d*)", name)) and match[1] in SCALARS:
        if match[2] in _WIDTHS:
            size = SCALARS[match[1]].itemsize * {"": 1, "3": 4}.get(match[2], int(match[2] or 0))
            return match[1], size, size
    return (None, 0, 1) if re.fullmatch(r"void|sampler_t|image\dd\w*_t", name) else None


def _measure(
    driver: OpenCLDriver, source: str, options: Sequence[str], names: Sequence[str]
) -> dict[str, tuple[str | None, int, int]]:
    """Drivers report a typedef by its name, so a kernel asks the compiler what it stands for."""
    offered = [name for name in SCALARS if name != "half"]
    offered = offered if "cl_khr_fp64" in driver.device.extensions else offered[:-1]
    tests = [
        f"__builtin_types_compatible_p(T, {name}{width}) ? {list(SCALARS).index(name)} : "
        for name in offered
        for width in _WIDTHS
    ]
    rows = [
        f"out[{3 * n}] = ACCEL_ELEMENT({name}); out[{3 * n + 1}] = sizeof({name}); "
        f"out[{3 * n + 2}] = __alignof__({name});"
        for n, name in enumerate(names)
    ]
    probe = f"""
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define ACCEL_ELEMENT(T) (__builtin_types_compatible_p(T, half) ? 8 : {"".join(tests)}-1)
__kernel void accel_measure(__global int *out) {{ {" ".join(rows)} }}
"""
    built = compiler.build(driver.context, driver.device, source + probe, options)
    answers = np.empty((len(names), 3), np.int32)
    out = driver.allocate(answers.nbytes)
    driver.launcher(built, "accel_measure", [out], (1,), (1,))()
    driver.download(out, 0, answers.reshape(-1).view(np.uint8))
    elements = [*SCALARS, None]
    rows_of = zip(names, answers.tolist(), strict=True)
    return {name: (elements[element], size, aligned) for name, (element, size, aligned) in rows_of}


def _parameter(
    types: Mapping[str, Any], name: str, spelling: str, space: int, qualifiers: int, access: int
) -> dict[str, Any]:
    base = spelling.rstrip("* ")
    element, size, alignment = types[base]
    row = {"name": name, "spelling": base, "kind": "value", "dtype": element, "size": size}
    if base.startswith("image"):
        image = re.fullmatch(r"image(\d)d_t", base)
        if image and access == cl.kernel_arg_access_qualifier.READ_ONLY:
            row |= {"kind": "texture", "texture": int(image[1])}
    elif kind := _SPACES.get(space):
        const = kind == "constant" or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        row |= {"kind": kind, "spelling": f"{'const ' * const}{base} *", "writable": not const}
        row |= {"alignment": alignment, "size": 0 if kind == "constant" else size}
    return row
