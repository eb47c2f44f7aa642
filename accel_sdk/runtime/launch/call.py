"""The steps that binding a kernel gives."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, Error, UsageError
from accel_sdk.frontend.translate import Translation
from accel_sdk.ir.analysis import bounds, dependence
from accel_sdk.passes import guards
from accel_sdk.protocols import Launch
from accel_sdk.runtime.launch.step import Guarded, Step, chain
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.transfer import mapped

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device

_REMEMBERED_PROOFS = 256
_Hosts = Sequence[tuple[NDArray[Any], Array]]  # ndarrays, and their stand-ins on the device


class KernelLike(Protocol):
    """What a step needs of the `Kernel` that bound it."""

    name: str
    function: Callable[..., Any]
    writes: frozenset[str]
    implementations: dict[str, list[Callable[..., Any]]]

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any: ...

    def __hash__(self) -> int: ...


class Variant:
    """A kernel translated for some kinds of arguments, with the guards that each size needs."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        program = translation.program
        self.read = {a.array.name for a in ir.accesses(program.body) if not isinstance(a, ir.Store)}
        self._decisive = bounds.decisive(program)
        self._unproved = functools.lru_cache(_REMEMBERED_PROOFS)(self._prove)
        self._guarded = functools.lru_cache(_REMEMBERED_PROOFS)(
            functools.partial(guards.guard, program)
        )
        self.in_place_safe = functools.cache(functools.partial(dependence.in_place_safe, program))

    def _prove(self, values: tuple[Any, ...], overflows: bounds.Overflows) -> bounds.Unproved:
        known, program = dict(zip(self._decisive, values, strict=True)), self.translation.program
        unproved = bounds.unproved(program, known, overflows)
        self.translation.suspects.search(known)
        return unproved

    def safe_program(
        self, uniforms: Mapping[str, Any], overflows: bounds.Overflows
    ) -> tuple[ir.Program, tuple[guards.Message, ...]]:
        """The program with the guards that it needs, and their messages."""
        decisive = tuple(uniforms[name] for name in self._decisive)
        return self._guarded(self._unproved(decisive, overflows))


class Call(Step):
    """A kernel's arguments, as they were when it was bound, and the program that is its body."""

    def __init__(
        self,
        name: str,
        device: Device,
        variant: Variant,
        arguments: Mapping[str, Any],
        kernel: KernelLike | None = None,
    ) -> None:
        self.name, self.device, self.kernel = name, device, kernel
        self.variant, self.arguments = variant, arguments
        try:
            self.uniforms, overflows = variant.translation.uniforms(arguments)
            self.program, self.messages = variant.safe_program(self.uniforms, overflows)
        except Error as error:
            raise type(error)(f"{error}\n  given {describe(arguments)}") from None

    @functools.cached_property
    def layouts(self) -> dict[str, Layout]:
        """Of the program's arrays, which leave out an argument that repeats an earlier view."""
        arrays = self.variant.translation.program.arrays
        return {array.name: self.arguments[array.name].layout for array in arrays}

    @property
    def reads(self) -> Sequence[Layout]:
        return [layout for name, layout in self.layouts.items() if name in self.variant.read]

    @property
    def writes(self) -> Sequence[Layout]:
        written = self.variant.translation.written
        return [layout for name, layout in self.layouts.items() if name in written]

    @property
    def form(self) -> Hashable:
        return self.variant

    def given(self, changes: Mapping[str, Any]) -> Call:
        arguments = {**self.arguments, **changes}
        return Call(self.name, self.device, self.variant, arguments, self.kernel)

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        if launch := implemented(self.kernel, self.device, self.arguments):
            return lambda: launch
        programs.append(self.program)
        if (suspects := self.variant.translation.suspects).found:
            # Only as it launches, so that a check for races can give its error first.
            return lambda: chain([functools.partial(suspects.warn, self.name), self.body()])
        return self.body

    def body(self) -> Launch:
        """The launch of the kernel's body, whatever implementations it has."""
        driver, faults = self.device.driver, self.device.faults
        (executable,) = self.device.compile([self.program])
        views = [layout.view() for layout in self.layouts.values()]
        if not self.messages:
            unguarded: Launch = driver.bind(executable, views, self.uniforms)
            return unguarded
        uniforms = self.uniforms | {guards.FIRST_CODE.name: faults.register(self.messages)}
        return Guarded(
            self.device,
            lambda word: driver.bind(executable, [*views, word.view], uniforms),
            self.writes,
        )


class OpaqueCall(Step):
    """A kernel whose body is ordinary NumPy. It runs on the host unless it is implemented."""

    def __init__(self, kernel: KernelLike, device: Device, arguments: Mapping[str, Any]) -> None:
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


class HostCall(Step):
    """A step on ndarrays: each launch copies them in, and back if they are written."""

    def __init__(self, step: Step, hosts: _Hosts) -> None:
        self.name, self.device, self.step, self.hosts = step.name, step.device, step, hosts
        self.arguments = step.arguments
        self.results = [(host, array) for host, array in hosts if array.layout in step.writes]
        for host, array in self.results:
            if not host.flags.writeable:
                raise UsageError(f"{self.name} writes to `{array.label}`, which is read-only")
            for other, twin in hosts:
                if twin is not array and np.shares_memory(host, other):
                    raise overlap_error(self.name, array.label, twin.label)

    @property
    def reads(self) -> Sequence[Layout]:
        return self.step.reads

    @property
    def writes(self) -> Sequence[Layout]:
        return self.step.writes

    @property
    def form(self) -> Hashable:
        return self

    def given(self, changes: Mapping[str, Any]) -> Step:
        return HostCall(self.step.given(changes), self.hosts)

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        finish = self.step.prepare(programs)
        return lambda: functools.partial(_round_trip, self.hosts, finish(), self.results)


def _round_trip(hosts: _Hosts, launch: Launch, results: _Hosts) -> None:
    for host, array in hosts:
        array[...] = host
    launch()
    for host, array in results:
        host[...] = array.numpy()


def implemented(
    kernel: KernelLike | None, device: Device, arguments: Mapping[str, Any]
) -> Launch | None:
    """The launch from the newest implementation that takes these arguments, if any does."""
    if kernel is None:
        return None
    for implementation in reversed(kernel.implementations.get(device.backend, ())):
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
    )


def overlap_error(kernel: str, written: str, other: str) -> UsageError:
    return UsageError(
        f"{kernel} writes to `{written}`, which overlaps `{other}`, so the result would depend on "
        "the order of its iterations: pass a copy of one"
    )


def check_writes(kernel: str, layouts: Mapping[str, Layout], written: Collection[str]) -> None:
    """Refuses writes to read-only memory, and to what another argument can see."""
    for name, other in itertools.product(written, layouts):
        if name == other:
            if layouts[name].storage.readonly:
                raise UsageError(f"{kernel} writes to `{name}`, which is read-only")
        elif layouts[name] != layouts[other] and layouts[name].overlaps(layouts[other]):
            raise overlap_error(kernel, name, other)
