"""The short way through a call: straight-line Python for one variant and one set of types.

It makes every check that `Kernel.bind` does, but never raises for one. It returns None, and the
general way then takes the call, and words the error.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from accel_sdk.frontend import formulas, straight_line
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.frontend.interface import Opaque
from accel_sdk.frontend.translate import Alias, ArrayKind, Fields, Fixed, Kind, Translation
from accel_sdk.passes import guards
from accel_sdk.protocols import Launch, Slot, Update, View
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.backends.out_of_memory import retry_allocation
from accel_sdk.runtime.launch import workspace
from accel_sdk.runtime.launch.call import Call, prepares
from accel_sdk.runtime.launch.variant import Variant
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_floats, may_overlap

_REMEMBERED_TEMPLATES = 256
_REMEMBERED_SCRATCH = 32 << 20  # bytes that they keep between them, unless the latest needs more


class Template(NamedTuple):
    """A launch for some shapes and strides, that takes any arrays and free scalars."""

    check: Callable[..., Any] | None  # the conditions of its proof
    update: Update
    launch: Launch
    is_guarded: bool
    scratch_bytes: int
    outputs: Mapping[str, tuple[Any, tuple[int, ...], bool]]  # that each call has to allocate


def template_of(call: Call, to_host: bool) -> Template:
    """With `to_host`, the kernel's results are ndarrays."""
    device, free = call.device, len(call.variant.free)
    driver: Any = device.driver
    (executable,) = device.compile([call.program])
    uniforms, variant, views, outputs, buffers = call.slots(), call.variant, [], {}, 0
    takes_ndarrays, temporary_bytes = getattr(driver, "takes_ndarrays", False), 0
    for name, layout in call.layouts.items():
        if name in variant.temporaries:
            views.append(as_floats(layout).view())
            temporary_bytes += layout.nbytes
            continue
        if name in variant.own:
            is_number = name in variant.translation.interface.numbers
            outputs[name] = layout.dtype, layout.shape, takes_ndarrays and (to_host or is_number)
        offset: Any = 0 if name in variant.own else Slot(free + buffers, "q")
        views.append(View(Slot(buffers), *as_floats(layout)[1:4], offset))
        buffers += 1
    if call.messages:
        views.append(View(Slot(buffers), guards.FAULT.dtype, (), (), 0))
        uniforms[guards.FIRST_CODE.name] = device.faults.register(call.messages)
    prepare = driver.prepare if prepares(driver) else functools.partial(_rebinding, driver)
    before = getattr(driver, "allocated", 0)
    launch, update = prepare(executable, views, uniforms)
    scratch_bytes = getattr(driver, "allocated", 0) - before + temporary_bytes
    _make_room(device.templates, scratch_bytes)
    check = call.proof.check_scalars
    return Template(check, update, launch, bool(call.messages), scratch_bytes, outputs)


def _make_room(templates: dict[Any, Template], scratch_bytes: int) -> None:
    """Drops the least recently used. It reads copies, as other threads use the table too."""
    while len(templates) >= _REMEMBERED_TEMPLATES:
        templates.pop(next(iter(templates.copy()), None), None)
    for key, template in reversed(templates.copy().items()) if scratch_bytes else ():
        scratch_bytes += template.scratch_bytes
        if template.scratch_bytes and scratch_bytes > _REMEMBERED_SCRATCH:
            templates.pop(key, None)


def _rebinding(
    driver: Any, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]
) -> tuple[Launch, Update]:
    """`Preparing.prepare`, for a driver that has only `bind`."""
    pending: list[Launch] = []
    slots = [(k, s.number, as_dtype(s.code).type) for k, s in uniforms.items() if type(s) is Slot]

    def update(buffers: Sequence[Any], numbers: Sequence[Any]) -> None:
        def placed(view: Any) -> View:
            if type(view.buffer) is not Slot:
                return view  # type: ignore[no-any-return]
            offset = numbers[view.offset.number] if view.offset and all(view.shape) else 0
            return View(buffers[view.buffer.number], view.dtype, view.shape, view.strides, offset)

        values = {**uniforms, **{name: kind(numbers[n]) for name, n, kind in slots}}
        bind = functools.partial(driver.bind, executable, [*map(placed, views)], values)
        pending.append(retry_allocation(driver, bind))

    return lambda: pending.pop()(), update


def _launch_guarded(
    device: BaseDevice,
    template: Template,
    buffers: Sequence[Any],
    numbers: Sequence[Any],
    writes: Sequence[Layout],
) -> None:
    word = device.faults.word()
    template.update((*buffers, word.view.buffer), numbers)
    for layout in writes:
        layout.storage.guarded_write = word, layout[1:]
    word.launch(template.launch)


def _buffers(outputs: Mapping[str, Any]) -> list[Any]:
    return [x.layout.storage.buffer if type(x) is Array else x for x in outputs.values()]


def _unchanged(array: Any) -> Any:
    return array


def _is_among(value: Any, fingerprints: set[Hashable]) -> bool:
    """By hash first, as a variant is found: `==` alone may give an array."""
    try:
        return fingerprint(value) in fingerprints
    except TypeError:
        return False


def _tuple(items: Any) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


class Writer:
    """For arguments of the same `types` and `kinds`. The nth is `a{n}`, its shape `shape{n}`..."""

    def __init__(
        self, kernel: Opaque, variant: Variant, kinds: Mapping[str, Kind], types: Sequence[type]
    ) -> None:
        self.kernel, self.variant, self.kinds, self.types = kernel, variant, kinds, types
        self.numbers = {name: n for n, name in enumerate(kinds)}
        self.out = straight_line.Lines(self._leaf)
        self.out.names |= {"Array": Array, "DECLINED": straight_line.DECLINED}
        given = [name for name in variant.arrays if name not in variant.own]
        self.arrays = [self.numbers[name] for name in given]
        self.written = {self.numbers[name] for name in given if name in variant.written}
        self.own = [n for n in self.arrays if types[n] is Array]
        self.hosts = [n for n in self.arrays if n not in self.own]
        self.parameters = [f"a{n}" for name, n in self.numbers.items() if name.isidentifier()]

    def once(self, write: Callable[..., Any], *details: Any) -> Callable[..., Any]:
        """What `binder` or `caller` writes, unless the variant has that already."""
        if (key := (write.__name__, *self.types)) not in self.variant.prepared:
            self.variant.prepared[key] = write(*details)
        return self.variant.prepared[key]

    def _leaf(self, formula: Any) -> tuple[str, type]:
        if isinstance(formula, formulas.Contiguous):
            n = self.numbers[formula.array]
            return f"a{n}.contiguous" if n in self.own else f"a{n}.flags.c_contiguous", bool
        if isinstance(formula, formulas.Extent):
            return f"shape{self.numbers[formula.array]}[{formula.axis}]", int
        return f"a{self.numbers[formula.name]}", self.types[self.numbers[formula.name]]

    def line(self, *lines: str) -> None:
        self.out.body += lines

    def unless(self, *failures: str) -> None:
        if failures:
            self.line(f"if {' or '.join(failures)}: return None")

    def _check_kinds(self) -> None:
        constant, kinds = self.out.constant, list(self.kinds.values())
        for n, kind in enumerate(kinds):
            if isinstance(kind, Fixed):
                same = f"{constant(_is_among)}(a{n}, {constant({fingerprint(kind.value)})})"
                self.unless(f"not (a{n} is {constant(kind.value)} or {same})")
            else:
                self.unless(f"type(a{n}) is not {constant(self.types[n])}")
            if isinstance(kind, Fields):
                self.unless(*[f"len(a{n}) != {len(kind.names)}"] * (kind.kind is tuple))
                stem = len([*self.kinds][n])
                self.line(*(f"a{self.numbers[x]} = a{n}{x[stem:]}" for x in kind.names))
        for n, kind in enumerate(kinds):
            if isinstance(kind, ArrayKind):
                self._check_array(n, kind)
            elif isinstance(kind, Alias):
                first = self.numbers[kind.of]
                other = f"a{n}.placement != layout{first}" if first in self.own else "True"
                self.unless(f"a{n} is not a{first} and {other}", f"0 in shape{first}")

    def _check_array(self, n: int, kind: ArrayKind) -> None:
        if n in self.own:
            self.unless(f"(layout{n} := a{n}.placement) is None")
            self.line(f"storage{n}, dtype, shape{n}, strides{n}, offset{n} = layout{n}")
        else:
            self.line(f"dtype, shape{n}, strides{n} = a{n}.dtype, a{n}.shape, a{n}.strides")
        unit, dtype = 1 if n in self.own else kind.dtype.itemsize, self.out.constant(kind.dtype)
        axes = range(kind.unit_axis or 0, kind.rank)
        self.unless(
            f"dtype is not {dtype} and dtype != {dtype}",
            f"len(shape{n}) != {kind.rank}",
            *(f"strides{n}[{a}] {'!=' if a == kind.unit_axis else '=='} {unit}" for a in axes),
        )

    def _check_memory(self) -> None:
        for n in self.own:
            self.unless(f"storage{n}.device is not device", f"storage{n}.unreadable")
            if self.hosts:
                self.unless(f"storage{n}.position()[0] is None", "device.mappings")
        for n in sorted(self.written):
            self.unless(f"storage{n}.readonly" if n in self.own else f"not a{n}.flags.writeable")
        overlaps = self.out.constant(may_overlap)
        for m, n in itertools.combinations(self.hosts, 2):
            if self.written & {m, n}:
                self.unless(f"{overlaps}(a{m}, a{n})")
        for m, n in itertools.combinations(self.own, 2):
            a, b = f"storage{m}", f"storage{n}"
            if self.written & {m, n}:
                near = f"{a} is {b} or {a}.parent or {b}.parent or {a}.address and {b}.address"
                self.unless(f"({near}) and layout{m}.overlaps(layout{n})")
            else:
                self.unless(f"{a} is {b} and layout{m} == layout{n}")  # that is another variant

    def _evaluate(self, write: Callable[[Translation], Any]) -> Any:
        self.unless(f"not {self.out.unchanged(self.variant.translation)}")
        body, self.out.body = self.out.body, []
        values = write(self.variant.translation)
        if self.out.body:
            body += ["try:", *(f"    {x}" for x in self.out.body), "except DECLINED: return None"]
        self.out.body = body
        return values

    def binder(self, narrow_atomics: bool) -> Callable[..., Call | None]:
        """For Arrays. It gives what `Kernel.bind` would."""
        constant = self.out.constant
        self._check_kinds()
        self.unless(
            f"(device := storage{self.own[0]}.device) is None",
            f"device.info.narrow_atomics != {narrow_atomics}",
        )
        self._check_memory()
        self._evaluate(self.out.conditions)
        copies = {  # as a port may be resized
            n: f"Array(a{n}.placement, None, a{n}.label)"
            for n, kind in enumerate(self.kinds.values())
            if isinstance(kind, ArrayKind | Alias)
        }
        named = ", ".join(f"{k!r}: {copies.get(n, f'a{n}')}" for k, n in self.numbers.items())
        parts = self.kernel.name, self.variant, self.kernel, Call
        name, variant, kernel, call = map(constant, parts)
        last = f"return {call}({name}, device, {variant}, {{{named}}}, {kernel})"
        return self.out.function("bind", self.parameters, last)

    def caller(
        self, default: Callable[[], Any], template: Callable[..., Template | None]
    ) -> Callable[..., Any]:
        """`default` gives the device if no argument does, and `template` makes a missing one.

        What it writes gives a tuple of the kernel's result.
        """
        constant, variant = self.out.constant, self.variant
        self._check_kinds()
        found = f"storage{self.own[0]}.device" if self.own else f"{constant(default)}()"
        implemented = constant(self.kernel.implementations)
        self.unless(f"(device := {found}) is None", f"device.backend in {implemented}")
        self._check_memory()
        self.unless(*(f"storage{n}.stale" for n in self.own))
        values = self._evaluate(self.out.uniforms)
        geometry = (f"{part}{n}" for n in self.arrays for part in ("shape", "strides"))
        key = _tuple([constant(object()), *geometry, *(values[n] for n in variant.bounding)])
        decisive = ", ".join(values[n] for n in variant.decisive)
        self.line(
            # While it is out of the table, neither a thread nor a signal handler can change it.
            f"template = device.templates.pop(key := {key}, None)",
            f"if template is None or template[0] and template[0]({decisive}) is None:",
            f"    template = {constant(template)}(device, {', '.join(self.parameters)})",
            "    if template is None: return None",
        )
        for n in self.own:
            self.line(
                f"if (buffer{n} := storage{n}.buffer) is None:",
                f"    buffer{n}, start = storage{n}.locate()",
                f"    offset{n} += start // layout{n}.dtype.itemsize",
            )
        result, arrays = variant.translation.interface.result, [*self.kinds.values()]
        made = [] if result is None else [f"*{constant(_buffers)}(outputs)"]
        if made:
            self.line(f"outputs = {constant(workspace.new_outputs)}(device, template.outputs)")
        buffers = _tuple(
            [*(f"buffer{n}" if n in self.own else f"a{n}" for n in self.arrays), *made]
        )
        offsets = (
            f"offset{n}{' * 2' * (arrays[n].dtype.kind == 'c')}" if n in self.own else "0"  # type: ignore[union-attr]
            for n in self.arrays
        )
        numbers = _tuple([*(values[n] for n in variant.free), *offsets])
        writes = _tuple(f"layout{n}" for n in self.own if n in self.written)
        self.line(
            "_, update, launch, is_guarded, _, _ = template",
            "if is_guarded:",
            f"    {constant(_launch_guarded)}(device, template, {buffers}, {numbers}, {writes})",
            "else:",
            f"    update({buffers}, {numbers})",
            "    launch()",
            "device.templates[key] = template",
        )
        interface = variant.translation.interface
        if self.hosts or (made and (interface.numbers or not self.own)):
            self.line("device.synchronize()")
        if not made:
            return self.out.function("call", self.parameters, "return (None,)")
        self.line(*(f"outputs[{k!r}] = a{n}" for k, n in self.numbers.items() if n in self.arrays))
        deliver, convert = workspace.delivered, _unchanged if self.own else workspace.on_host
        last = f"return {constant(deliver)}({constant(result)}, outputs, {constant(convert)}),"
        return self.out.function("call", self.parameters, last)
