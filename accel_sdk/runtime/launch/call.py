"""The steps that binding a kernel gives."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, Error, UsageError
from accel_sdk.frontend.interface import Opaque
from accel_sdk.ir.analysis.tracing import Symbol
from accel_sdk.passes import guards
from accel_sdk.protocols import Launch, Slot, View
from accel_sdk.runtime.launch import workspace
from accel_sdk.runtime.launch.step import Guarded, Step, chain
from accel_sdk.runtime.launch.variant import Proof, UnfitError, Variant
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_floats
from accel_sdk.runtime.memory.transfer import mapped

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device


_CODES = dict(zip(ir.DTYPES, "?bhiqBHIQefd", strict=True))


def prepares(driver: Any) -> bool:
    """Not if it only inherits `prepare`, which would go around a `bind` of its own."""
    for names in (getattr(driver, "__dict__", {}), *map(vars, type(driver).__mro__)):
        if "prepare" in names or "bind" in names:
            return "prepare" in names
    return False


class Call(Step):
    """A kernel's arguments, as they were when it was bound, and the program that is its body."""

    _uniforms: dict[str, Any] | None = None

    def __init__(
        self,
        name: str,
        device: Device,
        variant: Variant,
        arguments: Mapping[str, Any],
        kernel: Opaque | None = None,
    ) -> None:
        self.name, self.device, self.kernel = name, device, kernel
        try:
            self.values, self.proof = variant.evaluate(arguments)
        except Error as error:
            raise type(error)(f"{error}\n  given {describe(arguments)}") from None
        if variant.own:
            arguments = workspace.provided(variant, device, arguments)
        self.variant, self.arguments = variant, arguments
        self.program, self.messages = self.proof.program, self.proof.messages
        self.layouts: dict[str, Layout] = {n: arguments[n].placement for n in variant.arrays}
        """Of the program's arrays, which leave out an argument that repeats an earlier view."""

    @property
    def temporaries(self) -> frozenset[str]:
        """The names of the arrays that it makes for itself, and does not return."""
        return self.variant.temporaries

    @property
    def result(self) -> Any:
        if (result := self.variant.translation.interface.result) is None:
            return None
        is_given_arrays = not self.variant.own.issuperset(self.layouts)
        convert = (lambda array: array) if is_given_arrays else workspace.on_host
        return workspace.delivered(result, self.arguments, convert)

    @property
    def uniforms(self) -> dict[str, Any]:
        if self._uniforms is None:
            names, types = self.variant.uniform_names, self.variant.uniform_types
            self._uniforms = dict(zip(names, map(operator.call, types, self.values), strict=True))
        return self._uniforms

    @property
    def free_values(self) -> tuple[Any, ...]:
        return self.variant.free_values(self.values)

    def can_take(self, values: tuple[Any, ...], proof: Proof) -> bool:
        """Whether its launch would do for these uniforms, which follow from other scalars."""
        bounding = self.variant.bounding_values
        return proof.program is self.program and bounding(values) == bounding(self.values)

    def slots(self) -> dict[str, Any]:
        """The uniforms, with a `Slot` for each that is free."""
        uniforms = enumerate(self.program.uniforms[n] for n in self.variant.free)
        return self.uniforms | {u.name: Slot(n, _CODES[u.dtype]) for n, u in uniforms}

    @property
    def reads(self) -> Sequence[Layout]:
        return [*map(self.layouts.__getitem__, self.variant.read)]

    @property
    def writes(self) -> Sequence[Layout]:
        return [*map(self.layouts.__getitem__, self.variant.written)]

    @property
    def form(self) -> Hashable:
        return self.variant

    def given(self, changes: Mapping[str, Any]) -> Call:
        arguments = {**self.arguments, **changes}
        try:
            return Call(self.name, self.device, self.variant, arguments, self.kernel)
        except UnfitError:
            kernel: Any = self.kernel
            return kernel.apply(kernel.bind, arguments)  # type: ignore[no-any-return]

    def implementation(self) -> Launch | None:
        return implemented(self.kernel, self.device, self.arguments)

    def printing(self) -> list[Launch]:
        """What has to follow the kernel's last launch."""
        log = self.variant.translation.interface.log
        return [functools.partial(workspace.flush, log, self.arguments)] if log else []

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        if launch := not self.variant.rest and self.implementation():
            return lambda: launch
        programs.append(self.program)
        if (suspects := self.variant.translation.suspects).found:
            # Only as it launches, so that a check for races can give its error first.
            return lambda: chain([functools.partial(suspects.warn, self.name), self.body()])
        return self.body

    def body(self) -> Launch:
        """The launch of the kernel's body, whatever implementations it has."""
        launch = self._bound(self.device.driver.bind, self.uniforms)
        return launch if self.variant.rest else chain([launch, *self.printing()])

    def updatable(self) -> tuple[Launch, Callable[[Sequence[Any]], None]] | None:
        """Its launch, and what gives that other values for the free uniforms, if it can be had."""
        driver, variant = self.device.driver, self.variant
        implementations = self.kernel and self.kernel.implementations.get(self.device.backend)
        is_special = variant.translation.suspects.found or variant.translation.interface.log
        if implementations or is_special or not prepares(driver):
            return None
        latest, updates = [*self.free_values], []

        def bind(*given: Any) -> Any:
            launch, update = driver.prepare(*given)
            update((), latest)
            updates.append(update)  # a guarded launch has one for each thread
            return launch

        def update_all(numbers: Sequence[Any]) -> None:
            latest[:] = numbers
            for update in updates:
                update((), numbers)

        return self._bound(bind, self.slots()), update_all

    def _bound(
        self, bind: Callable[[Any, list[View], Any], Launch], uniforms: dict[str, Any]
    ) -> Launch:
        (executable,) = self.device.compile([self.program])
        views = [as_floats(layout).view() for layout in self.layouts.values()]
        if not self.messages:
            return bind(executable, views, uniforms)
        uniforms = uniforms | {guards.FIRST_CODE.name: self.device.faults.register(self.messages)}
        return Guarded(
            self.device, lambda word: bind(executable, [*views, word.view], uniforms), self.writes
        )


class TracedCall(NamedTuple):
    """What binding gives in a trace. It is no `Step`, as a step would lose sight of the symbols."""

    call: Call
    symbols: dict[str, Symbol]


class OpaqueCall(Step):
    """A kernel whose body is ordinary NumPy. It runs on the host unless it is implemented."""

    def __init__(self, kernel: Opaque, device: Device, arguments: Mapping[str, Any]) -> None:
        self.name, self.device, self.kernel, self.arguments = kernel.name, device, kernel, arguments
        self.layouts = {n: v.layout for n, v in arguments.items() if isinstance(v, Array)}

    @property
    def reads(self) -> Sequence[Layout]:
        return list(self.layouts.values())

    @property
    def writes(self) -> Sequence[Layout]:
        return [layout for name, layout in self.layouts.items() if name in self.kernel.writes]

    @property
    def form(self) -> Hashable:
        return self.kernel, *self.layouts

    def given(self, changes: Mapping[str, Any]) -> Step:
        return OpaqueCall(self.kernel, self.device, {**self.arguments, **changes})

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        launch = implemented(self.kernel, self.device, self.arguments)
        return lambda: launch or self.body()

    def body(self) -> Launch:
        # Of a copy, since a step keeps its launch and a cycle would keep its arrays.
        return copy.copy(self).run_on_host

    def run_on_host(self) -> None:
        with contextlib.ExitStack() as stack:
            hosts = {
                layout: stack.enter_context(mapped(layout, "rw" if layout in self.writes else "r"))
                for layout in dict.fromkeys(self.layouts.values())
            }
            arrays = {name: hosts[layout] for name, layout in self.layouts.items()}
            self.kernel.apply(self.kernel.function, {**self.arguments, **arrays})


def implemented(
    kernel: Opaque | None, device: Device, arguments: Mapping[str, Any]
) -> Launch | None:
    """The launch from the newest implementation that takes these arguments, if any does."""
    if kernel is None:
        return None
    for implementation in reversed(kernel.implementations_for(device)):
        launch = kernel.apply(functools.partial(implementation, device), arguments)
        if launch is NotImplemented:
            continue
        if not callable(launch):
            raise ArgumentError(
                f"an implementation of {kernel.name} for {device.backend} returned {launch!r}: "
                "return a callable that launches the work, or NotImplemented"
            )
        return launch  # type: ignore[no-any-return]
    return None


def describe(arguments: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}: {value.dtype} {value.shape}" if isinstance(value, Array) else f"{name}={value!r}"
        for name, value in arguments.items()
        if " " not in name and not isinstance(value, tuple)
    )


def overlap_error(kernel: str, written: str, other: str) -> UsageError:
    return UsageError(
        f"{kernel} writes to `{written}`, which overlaps `{other}`, so the result would depend on "
        "the order of its iterations: pass a copy of one"
    )


def read_only_error(kernel: str, name: str) -> UsageError:
    return UsageError(
        f"{kernel} writes to `{name}`, which is read-only: pass a copy, such as np.array({name})"
    )


def check_writes(kernel: str, layouts: Mapping[str, Layout], written: Collection[str]) -> None:
    """Refuses writes to read-only memory, and to what another argument can see."""
    for name in filter(written.__contains__, layouts):
        if (layout := layouts[name]).storage.readonly:
            raise read_only_error(kernel, name)
        for other, seen in layouts.items():
            if layout != seen and layout.overlaps(seen):
                raise overlap_error(kernel, name, other)
