"""Hand-written kernels, whose arguments are checked against their real signatures."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, CompileError, DTypeError, Error, ShapeError, UsageError
from accel_sdk.frontend import numbers
from accel_sdk.protocols import Entry, Grid, Launch, NativeModule, Parameter
from accel_sdk.runtime.launch.step import Step, chain, common_device
from accel_sdk.runtime.memory.array import Array, copy_to
from accel_sdk.runtime.memory.layout import Layout, as_shape
from accel_sdk.runtime.memory.texture import Texture, native_arguments, settings_of, with_array

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device
    from accel_sdk.runtime.native.templates import Rendering

_FILE = "accel_source"
_POSITION = re.compile(rf'"?{_FILE}"?(?::|\(|, line )(\d+)(?::\d+|\))?')
_CONSTANT = "constant "  # before the name of a constant, among a step's arguments


def compile_source(device: Device, rendering: Rendering, options: Sequence[str]) -> NativeProgram:
    try:
        module = device.driver.build(f'#line 1 "{_FILE}"\n{rendering.text}\n', options)
    except CompileError as error:
        lines = []
        for line in str(error).splitlines():
            if match := _POSITION.search(line):
                where, text = rendering.locate(int(match[1]))
                line = f"{line[: match.start()]}{where}{line[match.end() :]}\n    {text}"
            lines.append(line)
        raise CompileError("\n".join(lines)) from None
    return NativeProgram(device, rendering.text, module)


class NativeProgram:
    """Hand-written source that `Device.build` has compiled. `bind` makes a step of a kernel.

    Attributes:
        device: The device that it was built for.
        source: The text that was compiled, with the template filled in.
    """

    def __init__(self, device: Device, source: str, module: NativeModule) -> None:
        self.device, self.source, self._module = device, source, module

    def __repr__(self) -> str:
        return f"<NativeProgram on {self.device.spec}: {', '.join(self.kernels)}>"

    @property
    def kernels(self) -> Mapping[str, Entry]:
        """The signature and limits of each kernel."""
        return self._module.entries

    def bind(
        self,
        kernel: str,
        /,
        *args: Any,
        groups: int | Sequence[int],
        group_size: int | Sequence[int],
        shared: int | Sequence[int] = (),
        constants: Mapping[str, Any] | None = None,
    ) -> Step:
        """Checks the arguments, and returns the step that launches `kernel` on them.

        `groups` and `group_size` have 1 to 3 extents, x first. `shared` is the bytes of dynamic
        shared memory. `constants` fills constant memory by name, from ndarrays or Arrays.
        """
        if kernel not in self.kernels:
            present = ", ".join(self.kernels) or "none"
            raise UsageError(f"the source has no kernel called `{kernel}`; it has: {present}")
        entry, constants = self.kernels[kernel], constants or {}
        named = {p.name: p for p in entry.parameters if p.kind == "constant"}
        targets = {p.name: p for p in entry.parameters if p.kind != "shared"}
        wanted = [name for name in targets if name not in named.keys() & constants.keys()]
        if unknown := constants.keys() - named.keys() - self._module.constants.keys():
            present = ", ".join([*named, *self._module.constants]) or "none"
            raise ArgumentError(
                f"{kernel} has no constant memory called `{min(unknown)}` that the host can fill; "
                f"it has: {present}"
            )
        if len(args) != len(wanted):
            signature = ", ".join(f"{targets[name].spelling} {name}" for name in wanted)
            raise ArgumentError(
                f"{kernel}({signature}) takes {len(wanted)} arguments, not {len(args)}"
            )
        arguments = dict(zip(wanted, args, strict=True))
        for name, value in constants.items():
            key = name if name in named else _CONSTANT + name
            targets[key], arguments[key] = named.get(name) or self._module.constants[name], value
        grid = _grid(kernel, entry, groups, group_size, shared)
        return NativeCall(self.device, self._module, kernel, grid, targets, arguments)


def _grid(kernel: str, entry: Entry, groups: Any, group_size: Any, shared: Any) -> Grid:
    groups, size, shared = map(as_shape, (groups, group_size, shared))
    if not (1 <= len(groups) <= 3 and 1 <= len(size) <= 3 and all(size)):
        raise UsageError(
            f"{kernel}: `groups` and `group_size` have 1 to 3 extents, and a group is not empty, "
            f"but they are {groups} and {size}"
        )
    if math.prod(size) > entry.max_group_size:
        raise UsageError(
            f"{kernel}: a group has at most {entry.max_group_size} work-items here, not {size}"
        )
    if sum(shared) > entry.max_shared:
        raise UsageError(
            f"{kernel}: a group has at most {entry.max_shared:,} bytes of dynamic shared memory "
            f"here, not {sum(shared):,}"
        )
    parts = [p.name for p in entry.parameters if p.kind == "shared"]
    if parts and (len(shared) != len(parts) or not all(shared)):
        raise ArgumentError(f"{kernel}: give the bytes of `{'`, `'.join(parts)}` in shared=")
    rank = max(len(groups), len(size))
    return Grid((*groups, 1, 1)[:rank], (*size, 1, 1)[:rank], shared)


class NativeCall(Step):
    """A hand-written kernel's arguments. It may write through any pointer that is not const."""

    def __init__(
        self,
        device: Device,
        module: NativeModule,
        name: str,
        grid: Grid,
        targets: Mapping[str, Parameter],
        arguments: Mapping[str, Any],
    ) -> None:
        self.device, self.module, self.name, self.grid = device, module, name, grid
        self.targets, checked = targets, {}
        for key, target in targets.items():
            try:
                checked[key] = _checked(device, target, arguments[key])
            except Error as error:
                what = f"{name}: `{target.name}` is {target.spelling}"
                raise type(error)(f"{what}, but {error}") from None
        self.textures = {k: v for k, v in checked.items() if isinstance(v, Texture)}
        self.arguments = checked | {k: v.array[...] for k, v in self.textures.items()}
        self.layouts = {k: v.layout for k, v in self.arguments.items() if isinstance(v, Array)}
        placed = ((key, self.arguments[key].device) for key in self.layouts)
        common_device(name, [("the program", device), *placed])

    @property
    def reads(self) -> Sequence[Layout]:
        return list(self.layouts.values())

    @property
    def writes(self) -> Sequence[Layout]:
        return [layout for key, layout in self.layouts.items() if self.targets[key].writable]

    @property
    def form(self) -> Hashable:
        textures = ((key, settings_of(texture)) for key, texture in self.textures.items())
        return self.module, self.name, self.grid, *self.targets, *textures

    def given(self, changes: Mapping[str, Any]) -> Step:
        merged = {**self.arguments, **changes}
        merged |= {key: with_array(texture, merged[key]) for key, texture in self.textures.items()}
        return NativeCall(self.device, self.module, self.name, self.grid, self.targets, merged)

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        return self._link

    def _link(self) -> Launch:
        self.device.open()  # says so if it has been closed
        if not all(self.grid.groups):
            return chain([])
        before: list[Launch] = []
        arguments, constants = [], {}
        for key, value in self.arguments.items():
            if key in self.textures:
                texture = with_array(self.textures[key], value)
                value, refresh = native_arguments(texture, self.targets[key].texture or None)
                before += refresh
            else:
                value = value.view if isinstance(value, Array) else value.tobytes()
            if key.startswith(_CONSTANT):
                constants[key.removeprefix(_CONSTANT)] = value
            else:
                arguments.append(value)
        return chain([*before, self.module.bind(self.name, self.grid, arguments, constants)])


def _checked(device: Device, target: Parameter, value: Any) -> Any:
    """`value` as the step keeps it. Errors complete the sentence "x is float *, but ..."."""
    if isinstance(value, Texture) and target.texture is not None:
        if not value.hardware:
            raise UsageError("its Texture was not made with hardware=True")
        return value
    if target.kind == "texture":
        raise ArgumentError(f"it was given {_describe(value)}: pass an accel.Texture")
    if target.kind == "value":
        return _value(target, value)
    if target.kind == "constant" and not isinstance(value, Array | Texture):
        typed = isinstance(value, np.ndarray | np.generic)
        if typed and value.dtype.fields and target.dtype is None:
            value = np.frombuffer(value.tobytes(), np.uint8)
        value = copy_to(device, value, None if typed else target.dtype)
    if not isinstance(value, Array):
        raise ArgumentError(f"it was given {_describe(value)}: pass device.array(...)")
    layout = value.layout
    layout.storage.require_readable()
    flags = layout.dtype == bool and target.dtype in (np.uint8, np.int8)
    if target.dtype is not None and layout.dtype != target.dtype and not flags:
        raise DTypeError(f"it was given {_describe(value)}, not of {target.dtype}")
    if not layout.contiguous:
        raise UsageError(
            f"its array has the strides {value.strides}, and is not contiguous: pass its clone()"
        )
    if target.writable and layout.storage.readonly:
        raise UsageError("its array is read-only: declare the pointer const, or pass a clone()")
    if target.kind == "constant" and 0 < target.size < layout.nbytes:
        raise ShapeError(f"it holds {target.size:,} bytes, and was given {layout.nbytes:,}")
    start = layout.storage.position()[1] + layout.span()[0]
    if target.kind == "pointer" and layout.nbytes and start % target.alignment:
        raise UsageError(f"its array is not aligned to {target.alignment} bytes: pass its clone()")
    return Array(layout, label=value.label)  # a port may be resized


def _value(target: Parameter, value: Any) -> Any:
    dtype = target.dtype
    if dtype is not None and dtype.itemsize == target.size:
        if not numbers.is_number(value):
            raise ArgumentError(f"it was given {_describe(value)}: pass a number")
        number = value.item() if isinstance(value, np.generic) else value
        if isinstance(number, float) and dtype.kind != "f":
            raise DTypeError(f"it was given the float {number!r}")
        return numbers.convert(number, dtype)
    if dtype is not None and isinstance(value, list | tuple):  # a vector
        scalar = Parameter(name="", spelling="", kind="value", dtype=dtype, size=dtype.itemsize)
        value = np.array([_value(scalar, part) for part in value], dtype)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        raise ArgumentError(f"it was given {_describe(value)}: pass a NumPy record or array")
    alike = dtype is None or value.dtype.fields or dtype == value.dtype
    if value.nbytes != target.size or not alike:
        raise DTypeError(
            f"it has {target.size} bytes, and was given {value.nbytes} of {value.dtype}"
        )
    return value.copy()


def _describe(value: Any) -> str:
    if isinstance(value, Array | np.ndarray):
        return f"an {type(value).__name__} of {value.dtype}"
    return f"a value of type {type(value).__name__}"
