"""Kernels: Python functions that any backend can run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, overload

import numpy as np

from accel_sdk.errors import ArgumentError, UnsupportedError, UsageError
from accel_sdk.frontend import translate
from accel_sdk.frontend.callees import KernelFunction, set_rule
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.translate import Alias, Kind, Target
from accel_sdk.ir.analysis.tracing import Symbol, concrete
from accel_sdk.runtime import discovery
from accel_sdk.runtime.backends.out_of_memory import retry_allocation
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch import call, foreign, prepared
from accel_sdk.runtime.launch.arguments import flatten, in_order, kinds_of, take_textures
from accel_sdk.runtime.launch.call import Call, OpaqueCall, TracedCall
from accel_sdk.runtime.launch.explain import explain
from accel_sdk.runtime.launch.foreign import ForeignCall
from accel_sdk.runtime.launch.series import Series
from accel_sdk.runtime.launch.step import Step, common_device
from accel_sdk.runtime.launch.textured_call import TexturedCall, textured
from accel_sdk.runtime.launch.variant import Variant
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.texture import Texture, sampling_defaults

F = TypeVar("F", bound=Callable[..., Any])

_RECENT = 8  # prepared paths that a call tries
_SPECIALISED = 64  # variants that are kept for one set of kinds


class _Routine(type):
    """`help` shows a function for whatever has a class with a `__get__`.

    Here its instances lack one, so they can be members of an Enum, or be wrapped by `classmethod`.
    """

    def __get__(cls, instance: object, owner: type | None = None) -> type:
        return cls


class Kernel(KernelFunction, metaclass=_Routine):
    """What `@kernel` makes. Calling it runs it on the device of its arrays, and returns its result.

    The arrays may be Arrays, ndarrays or other libraries' tensors, and results are of the same
    kind. ndarrays go to the default device. The first call with new dtypes or ranks compiles.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        fastmath: bool = False,
        opaque: bool = False,
        writes: Collection[str] = (),
    ) -> None:
        self._source = Source(function)
        functools.update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        self.fastmath, self.opaque = fastmath, opaque
        self.writes = frozenset([writes] if isinstance(writes, str) else writes)
        self._constants = translate.constant_parameters(self._source)
        self._take(self._source.signature)
        if opaque != bool(self.writes):
            raise UsageError(
                f"{self.name}: `opaque=True` and `writes=(...)` go together: an opaque kernel "
                "must name the arrays that it changes, and no other kernel needs to"
            )
        if unknown := self.writes - set(self._parameters):
            raise UsageError(f"{self.name} has no parameter `{min(unknown)}` to write to")

    def _take(self, signature: inspect.Signature) -> None:
        self.signature, self._parameters = signature, signature.parameters
        self.implementations: dict[str, list[Callable[..., Any]]] = {}
        self._conditions: dict[tuple[str, Callable[..., Any]], Callable[[Any], bool]] = {}
        positional = all(p.kind < p.VAR_POSITIONAL for p in self._parameters.values())
        self._arity = len(self._parameters) if positional else -1
        self._in_order = in_order(signature)
        self._callers: tuple[Callable[..., tuple[Any] | None], ...] = ()
        self._binders: tuple[Callable[..., Call | None], ...] = ()
        self._variants: dict[tuple[Kind | Target, ...], tuple[Variant, ...]] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.name}{self.signature}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._arity:
            args = self._ordered(args, kwargs)
        for caller in self._callers:
            if done := caller(*args):
                return done[0]
        if (tensor := self._tensor(dict(zip(self._parameters, args, strict=True)))) is not None:
            hosts = self._without_host_tensors(dict(zip(self._parameters, args, strict=True)))
            for caller in self._callers:
                if done := caller(*hosts.values()):
                    return done[0] if Array in map(type, args) else foreign.like(tensor, done[0])
        step = self._bind(args)
        self._remember_caller(step, args if tensor is None else tuple(hosts.values()))
        step()
        return step.result

    def bind(self, *args: Any, **kwargs: Any) -> Step:
        """Takes the kernel's arguments, checks them, and returns a `Step`. Nothing runs yet.

        Calling the step runs the kernel on those arguments, and only costs a launch.
        """
        if kwargs or len(args) != self._arity:
            args = self._ordered(args, kwargs)
        return self._bind(args)

    def python(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the function as plain Python on ndarrays, so that `print` and `pdb` work.

        It takes and returns what the kernel does, but works on one element at a time.
        """
        from accel_sdk.frontend import python

        arguments = self._arguments(args, kwargs)
        sampling = {name: sampling_defaults(t) for name, t in take_textures(arguments).items()}
        for name, value in arguments.items():
            if isinstance(value, Array):
                raise ArgumentError(f"{self.name}.python takes ndarrays: pass {name}.numpy()")
        if self.opaque:
            return self.apply(self.function, arguments)
        return python.run(self._source, arguments, self._constants, sampling)

    def source(self, *args: Any, **kwargs: Any) -> str:
        """Returns the C, OpenCL or CUDA that the arrays' device generates for these arguments."""
        step = self.bind(*args, **kwargs)
        if not (calls := [each for each in _parts(step) if isinstance(each, Call | TexturedCall)]):
            return inspect.getsource(self.function)
        if not hasattr(step.device.driver, "source"):
            raise UnsupportedError(f"{step.device.spec} does not show the code that it runs")
        return "\n".join(str(step.device.driver.source(each.program)) for each in calls)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Says in a text what each loop becomes for these arguments, and why. Nothing runs."""
        step, texts = self.bind(*args, **kwargs), []
        for part in _parts(step):
            if not isinstance(part, Call | TexturedCall):
                texts.append(f"{part.name} is opaque: its body runs in NumPy on the host")
            elif part.program.body or not texts:
                texts.append(explain(part if isinstance(part, Call) else part.call, part.program))
        text = "\n\n".join(texts)
        if (backend := step.device.backend) in self.implementations:
            text += (
                f"\n\nIts implementation for {backend} runs instead, if it takes these arguments."
            )
        return text

    def implement(
        self, backend: str, *, when: Callable[[Any], bool] | None = None
    ) -> Callable[[F], F]:
        """A decorator that registers a faster way to run this kernel on the backend of this name.

        The function takes the device and the kernel's arguments, and returns a callable that
        launches the work, or `NotImplemented` to let the body run. A device for which
        `when(device)` is false never calls it, and so may fuse the body with its neighbours.
        """
        if not isinstance(backend, str) or not backend.replace("-", "_").isidentifier():
            raise ArgumentError(f"`implement` takes the name of a backend, not {backend!r}")

        def register(implementation: F) -> F:
            self.implementations.setdefault(backend, []).append(implementation)
            if when:
                self._conditions[backend, implementation] = when
            return implementation

        return register

    def implementations_for(self, device: Any) -> list[Callable[..., Any]]:
        """The functions given to `implement` that this device may call, oldest first."""
        return [
            each
            for each in self.implementations.get(device.backend, ())
            if self._conditions.get((device.backend, each), lambda device: True)(device)
        ]

    def custom_vjp(self, rule: F) -> F:
        """A decorator that replaces the kernel's derivative with `rule`, in the kernel language.

        The rule takes the kernel's arguments, then a cotangent (the loss's gradient) for each
        result, and then one for each array that the kernel writes to. It returns a gradient for
        each parameter, in order.
        """
        if self.derivative:
            raise UsageError(
                f"{self.name} is derived from another kernel, so it cannot take a `custom_vjp`: "
                "give the rule to a kernel that calls it"
            )
        set_rule(self.function, rule)
        return rule

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Calls `function`, which has this kernel's parameters, with `arguments` by name."""
        bound = inspect.BoundArguments(self.signature, dict(arguments))
        return function(*bound.args, **bound.kwargs)

    def _arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._parameters, self._ordered(args, kwargs), strict=True))

    def _ordered(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        try:
            return self._in_order(*args, **kwargs)
        except TypeError as error:
            reason = error
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            reason = error  # which is better worded
        raise ArgumentError(f"{self.name}({', '.join(self._parameters)}): {reason}")

    def _tensor(self, arguments: Mapping[str, Any]) -> Any:
        tensors = (a for n, a in arguments.items() if n not in self._constants)
        return next(filter(foreign.is_tensor, tensors), None)

    def _without_host_tensors(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: foreign.unwrapped(self.name, name, value)
            if foreign.is_tensor(value) and name not in self._constants
            else value
            for name, value in arguments.items()
        }

    def _flattened(self, args: tuple[Any, ...]) -> dict[str, Any]:
        arguments = dict(zip(self._parameters, args, strict=True))
        if not self.opaque:
            flatten(self.name, arguments, self._constants)
        return arguments

    def _bind(self, args: tuple[Any, ...]) -> Step:
        for binder in self._binders:
            if found := binder(*args):
                return found
        if Symbol in map(type, args):
            return self._traced(args)  # type: ignore[return-value]
        arguments = self._flattened(args)
        for name, value in arguments.items():
            arguments[name] = value.pinned() if type(value) is Symbol else value
        tensor, arguments = self._tensor(arguments), self._without_host_tensors(arguments)
        textures = take_textures(arguments)
        device = self._device(arguments)
        for name, value in arguments.items():
            if isinstance(value, Array):
                value.layout.storage.require_readable()
                arguments[name] = Array(value.layout, label=value.label)  # a port may be resized
        kept = {n: arguments[n] for n in self._constants if foreign.is_tensor(arguments[n])}
        arguments |= dict.fromkeys(kept)
        borrowed = foreign.borrow(self.name, device, placed := dict(arguments))
        step = self._call(device, placed | kept, textures)
        if foreign.would_race(step, borrowed):
            borrowed = foreign.borrow(self.name, device, arguments, copy=True)
            step = self._call(device, arguments | kept, textures)
        if borrowed:
            return ForeignCall(step, borrowed, tensor)
        if (writer := self._writer(step, args)) and writer.own:
            binder = writer.once(writer.binder, device.info.narrow_atomics)
            self._binders = _first(binder, self._binders)
        return step

    def _traced(self, args: tuple[Any, ...]) -> TracedCall | Step:
        step = self._bind(tuple(map(concrete, args)))
        symbols = {n: a for n, a in zip(self._parameters, args, strict=True) if type(a) is Symbol}
        for name in [*symbols]:
            if type(step) is not Call or name in self._constants:
                symbols.pop(name).pinned()
        return TracedCall(step, symbols) if type(step) is Call and symbols else step

    def _device(self, arguments: Mapping[str, Any]) -> Device:
        placed = ((name, a.device) for name, a in arguments.items() if isinstance(a, Array))
        return common_device(self.name, placed) or discovery.device_for(self._tensor(arguments))

    def _writer(self, step: Step, args: tuple[Any, ...]) -> prepared.Writer | None:
        """For a plain call, whose arguments are of the types that its step has."""
        if type(step) is not Call:
            return None
        given = self._flattened(args)
        arguments = {name: step.arguments[name] for name in given}
        for name, value in given.items():
            if type(value) is not type(arguments[name]) and type(value) is not np.ndarray:
                return None
        kinds = kinds_of(self.name, arguments, self._constants, {})
        return prepared.Writer(self, step.variant, kinds, [*map(type, given.values())])

    def _remember_caller(self, step: Step, args: tuple[Any, ...]) -> None:
        if plain := _plain(step):
            if writer := self._writer(plain, args):
                template = functools.partial(self._template, plain.variant, not writer.own)
                caller = writer.once(writer.caller, discovery.default, template)
                self._callers = _first(caller, self._callers)

    def _template(
        self, variant: Variant, to_host: bool, device: Device, *args: Any
    ) -> prepared.Template | None:
        step = _plain(self._bind(args))
        if step is None or step.variant is not variant or step.device is not device:
            return None
        return retry_allocation(device.driver, lambda: prepared.template_of(step, to_host))

    def _call(
        self, device: Device, arguments: dict[str, Any], textures: Mapping[str, Texture]
    ) -> Step:
        if self.opaque:
            opaque = OpaqueCall(self, device, arguments)
            written = {name for name in self.writes if arguments[name] is not None}
            if scalars := written - set(opaque.layouts):
                raise ArgumentError(
                    f"{self.name} writes to `{min(scalars)}`, so it must be an array"
                )
            call.check_writes(self.name, opaque.layouts, written)
            return opaque
        kinds = kinds_of(self.name, arguments, self._constants, textures)
        variant = self._variant(device, kinds, arguments)
        first = Call(self.name, device, variant, arguments, self)
        step = Series(first) if variant.rest else first
        for part in _parts(step):
            if isinstance(part, Call):
                self._check_overlaps(part, kinds)
            elif isinstance(part, OpaqueCall):
                written = {name for name, at in first.layouts.items() if at in part.writes}
                call.check_writes(self.name, first.layouts, written)
        return textured(first, textures) if textures and step is first else step

    def _variant(
        self, device: Device, kinds: Mapping[str, Kind], arguments: Mapping[str, Any]
    ) -> Variant:
        target = Target(device.info.narrow_atomics, device.info.kind == "cpu")
        variants = self._variants.get(key := (target, *kinds.values()), ())
        found = next((each for each in variants if each.translation.fits(arguments)), None)
        if found and found.translation.current():
            return found
        if found:
            variants = self._callers = self._binders = ()
        gradient = self if self.derivative else None
        made = Variant(
            translate.translate(self._source, kinds, arguments, target, self.fastmath, gradient)
        )
        self._variants[key] = made, *variants[: _SPECIALISED - 1]
        return made

    def _check_overlaps(self, step: Call, kinds: Mapping[str, Kind]) -> None:
        variant, writes = step.variant, step.variant.translation.written
        for name, kind in kinds.items():
            if isinstance(kind, Alias) and kind.of in writes and not variant.in_place_safe(kind.of):
                raise call.overlap_error(self.name, name, kind.of)
        given = {name: layout for name, layout in step.layouts.items() if name in kinds}
        call.check_writes(self.name, given, writes)


def _parts(step: Step) -> list[Step]:
    step = step.step if isinstance(step, ForeignCall) else step
    return step.steps if isinstance(step, Series) else [step]


def _first(item: F, others: tuple[F, ...]) -> tuple[F, ...]:
    return item, *[other for other in others if other is not item][: _RECENT - 1]


def _plain(step: Step) -> Call | None:
    """The call in a step, if a launch is all that there is to do."""
    if type(step) is ForeignCall:
        in_place = all(each.host is not None and not each.is_copy for each in step.borrowed)
        if not (in_place and getattr(step.device.driver, "takes_ndarrays", False)):
            return None
        step = step.step
    if type(step) is not Call or step.proof.trace is None:
        return None
    implemented = step.kernel and step.device.backend in step.kernel.implementations
    translation = step.variant.translation
    return None if implemented or translation.suspects.found or translation.interface.log else step


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *, fastmath: bool = False, opaque: bool = False, writes: Collection[str] = ()
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    fastmath: bool = False,
    opaque: bool = False,
    writes: Collection[str] = (),
) -> Any:
    """A decorator that makes a `Kernel` of a function, which any device can then run.

    Args:
        function: Loops over `parallel(...)`, NumPy on whole arrays, or both.
        fastmath: Lets a backend contract multiply-adds, reorder sums and multiply by reciprocals,
            so that backends may differ in the last bits.
        opaque: The body is not compiled. It is any Python, and runs on the host on ndarrays.
        writes: The names of the arrays that an opaque kernel changes.
    """
    make = functools.partial(Kernel, fastmath=fastmath, opaque=opaque, writes=writes)
    return make if function is None else make(function)
