"""Writes a failing example as a program that runs on its own."""

import ast
import base64
import functools
import inspect
import linecache
import math
import sys
import textwrap
import zlib
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.values import Host, downloaded, layout_of
from accel_conformance.oracle import structs

_LISTED = 200  # elements; a longer array is compressed
_GENERATED = "<conformance "
_PRELUDE = "import numpy as np\nfrom numpy import inf, nan\n\nfrom accel_sdk.lang import *\n"
_LAYOUTS = {
    "dense": "{}",
    "transposed": "np.asfortranarray({})",
    "reversed": "np.flip(np.flip({}).copy())",
    "strided": "np.repeat({}, 2, -1)[..., ::2]",
}


def registered(text: str) -> CodeType:
    """Compiles `text` so that the kernels in it can find their source."""
    file = f"{_GENERATED}{zlib.crc32(text.encode()):08x}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    return compile(text, file, "exec")


@functools.cache
def define(source: str) -> accel.Kernel:
    """The last kernel in `source`, which sees NumPy and the language. Scripts quote it in full."""
    code = registered(f"{_PRELUDE}\n\n{source}")
    names: dict[str, Any] = {"__name__": code.co_filename}
    exec(code, names)
    return [value for value in names.values() if isinstance(value, accel.Kernel)][-1]


def under(header: str, body: str) -> str:
    """The text of a compound statement, or with no header just the body."""
    body = body.rstrip() + "\n"
    return f"{header}\n{textwrap.indent(body, '    ')}" if header else body


def standalone(function: Callable[[accel.Device], object], device: accel.Device) -> str:
    """A program that calls `function` on `device`, with all that it uses of its module quoted."""
    module = ast.parse(source := inspect.getsource(sys.modules[function.__module__]))
    needed, parts = {function.__name__, "accel"}, []
    for node in reversed(module.body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [a for a in node.names if (a.asname or a.name) in needed]
            parts += [ast.unparse(node)] * bool(node.names)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in needed:
            needed |= {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
            start = min(each.lineno for each in (node, *node.decorator_list))
            parts.append("\n".join(["", "", *source.splitlines()[start - 1 : node.end_lineno]]))
    call = f"    {function.__name__}(accel.device({device.spec!r}))"
    return "\n".join([*reversed(parts), "", "", 'if __name__ == "__main__":', call, ""])


class Script:
    def __init__(self) -> None:
        self.imports = ["import numpy as np", "from numpy import inf, nan"]
        self.lines: list[str] = []
        self.variables: dict[int, str] = {}  # by the identity of what each holds

    def __str__(self) -> str:
        return "\n".join([*dict.fromkeys(self.imports), "", *self.lines, ""])

    def call(self, function: str, *arguments: str) -> str:
        """The script, ending in a call of one of this package's functions."""
        self.imports.append(f"from accel_conformance import {function}")
        self.lines.append(f"{function}({', '.join(arguments)})")
        return str(self)

    def name(self, thing: Any) -> str:
        """Imports a class, a kernel or a function, or quotes its source if nothing can."""
        if own := getattr(thing, "derivative", None):
            return self._derived(thing.name, own)
        if recipe := getattr(thing, "__accel_recipe__", None):
            return self._from_kernel(recipe)
        function: Any = thing.function if isinstance(thing, accel.Kernel) else thing
        name, home = str(function.__name__), sys.modules.get(function.__module__)
        if str(function.__module__).startswith(_GENERATED):
            self.imports.append("from accel_sdk.lang import *")
            source = "".join(linecache.getlines(function.__module__))[len(_PRELUDE) + 2 :]
            self.lines += ["", source, ""]
        elif getattr(home, name, None) is thing and _importable(function.__module__):
            self.imports.append(f"from {function.__module__} import {name}")
        elif file := getattr(home, "__file__", None):
            self.imports.append("import runpy")
            self.lines.append(f"globals().update(runpy.run_path({file!r}, run_name='example'))")
            if getattr(home, name, None) is not thing:
                self.lines += _quoted(function)
        else:
            self.lines += _quoted(function)
        return name

    def _from_kernel(self, recipe: Any) -> str:
        """The class that `as_unit` has made, whether it was the kernel's decorator or not."""
        function = recipe.kernel.function
        held = getattr(sys.modules.get(function.__module__), function.__name__, None)
        if isinstance(held, type) and (
            file := getattr(inspect.getmodule(function), "__file__", "")
        ):
            self.imports.append("import runpy")
            self.lines.append(f"globals().update(runpy.run_path({file!r}, run_name='example'))")
            return str(function.__name__)
        self.imports.append("import accel_sdk as accel")
        options = f"parameters={recipe.parameters}, outputs={recipe.outputs}"
        return f"accel.as_unit({self.name(recipe.kernel)}, {options})"

    def _derived(self, name: str, own: Any) -> str:
        self.imports.append("import accel_sdk as accel")
        primal, wrt = self.name(own.primal), own.wrt[0] if own.is_single else own.wrt
        if own.into:
            self.imports.append("from accel_sdk.runtime.gradients import vjp_into")
            call = f"vjp_into({primal}, {wrt!r}, {own.of!r}, {own.adds!r})"
        elif own.cotangents:
            call = f"accel.vjp({primal}, {wrt!r}, {own.of or None!r})"
        else:
            call = f"accel.{'value_and_' * own.with_value}grad({primal}, {wrt!r})"
        self.lines.append(f"{name} = {call}")
        return name

    def value(self, value: Any, device: str | None = None) -> str:
        """An expression. With `device`, an array that is not dense is made there as a view."""
        if id(value) in self.variables:
            return self.variables[id(value)]
        if type(value) not in (tuple, list) and (fields := structs.fields(value)) is not None:
            given = (f"{key[1:]}={self.value(part, device)}" for key, part in fields.items())
            return f"{self.name(type(value))}({', '.join(given)})"
        match value:
            case accel.Array():
                return self.value(downloaded(value), device)
            case np.ndarray():
                return self._array(value, device)
            case np.dtype():
                return f"np.dtype({value.name!r})"
            case complex() if not isinstance(value, np.generic):
                return _number(np.complex128(value))
            case np.complexfloating():
                return f"np.{value.dtype.name}({_number(value)})"
            case np.generic():
                return f"np.{value.dtype.name}({value.item()!r})"
            case PurePath():
                return repr(str(value))
            case list():
                return f"[{', '.join(self.value(item, device) for item in value)}]"
            case tuple():
                return f"({''.join(f'{self.value(item, device)}, ' for item in value).rstrip()})"
            case Mapping():
                pairs = (f"{key!r}: {self.value(item, device)}" for key, item in value.items())
                return f"{{{', '.join(pairs)}}}"
        return self.name(value) if callable(value) and hasattr(value, "__name__") else repr(value)

    def _array(self, array: Host, device: str | None) -> str:
        dense, layout = self._dense(array), layout_of(array)
        if device is None or layout == "dense":
            return _LAYOUTS[layout].format(dense)
        self.imports.append("import accel_sdk as accel")
        views = {
            "transposed": f"({dense}.T).T",
            "reversed": f"(np.flip({dense}))[{', '.join(['::-1'] * array.ndim)}]",
            "strided": f"(np.repeat({dense}, 2, -1))[..., ::2]",
        }
        return f"accel.device({device!r}).array{views[layout]}"

    def _dense(self, values: Host) -> str:
        dtype = f"np.{values.dtype.name}"
        if values.tobytes() == values.flat[:1].tobytes() * values.size and values.size != 1:
            fill = _number(values.flat[0]) if values.size else 0
            return f"np.full({values.shape}, {fill}, {dtype})"
        if values.size <= _LISTED:
            return f"np.array({_nested(values)}, {dtype})"
        self.imports.append("import base64, zlib")
        packed = base64.b85encode(zlib.compress(values.tobytes(), 1))
        unpacked = f"bytearray(zlib.decompress(base64.b85decode({packed!r})))"
        return f"np.frombuffer({unpacked}, {dtype}).reshape({values.shape})"


def _number(value: Any) -> str:
    """As few digits as give the same value again."""
    if value.dtype.kind == "c":
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    short = str(value)
    exact = value.dtype.kind != "f" or math.isnan(value) or value.dtype.type(float(short)) == value
    return short if exact else repr(value.item())


def _nested(values: Any) -> str:
    return f"[{', '.join(map(_nested, values))}]" if values.ndim else _number(values[()])


def _importable(module: str) -> bool:
    top = module.partition(".")[0]
    return top != "__main__" and top != "tests" and PathFinder.find_spec(top) is not None


def _quoted(thing: Any) -> list[str]:
    try:
        return ["", textwrap.dedent(inspect.getsource(thing))]
    except (OSError, TypeError):
        return [f"# Define {thing.__name__} here."]
