"""Kernels: Python functions that any backend can run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, overload

import numpy as np

from accel_sdk.errors import ArgumentError, UnsupportedError, UsageError
from accel_sdk.frontend import numbers, translate
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.translate import Alias, ArrayKind, Fixed, Kind
from accel_sdk.runtime import discovery
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch import call
from accel_sdk.runtime.launch.call import Call, HostCall, OpaqueCall, Variant
from accel_sdk.runtime.launch.explain import explain
from accel_sdk.runtime.launch.step import Step, common_device
from accel_sdk.runtime.launch.textured_call import TexturedCall, textured
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_shape
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.runtime.memory.texture import Texture, sampling_defaults

F = TypeVar("F", bound=Callable[..., Any])


class Kernel:
    """What `@kernel` makes. Calling it runs it on the device of its arrays."""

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
        self.implementations: dict[str, list[Callable[..., Any]]] = {}
        self._parameters = self._source.signature.parameters
        self._positional = all(p.kind < p.VAR_POSITIONAL for p in self._parameters.values())
        self._constants = translate.constant_parameters(self._source)
        self._variants: dict[tuple[Kind | bool, ...], Variant] = {}
        if opaque != bool(self.writes):
            raise UsageError(f"{self.name}: `opaque=True` and `writes=(...)` go together")
        if unknown := self.writes - set(self._parameters):
            raise UsageError(f"{self.name} has no parameter `{min(unknown)}` to write to")

    def __repr__(self) -> str:
        return f"<kernel {self.name}{self._source.signature}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.bind(*args, **kwargs)()

    def bind(self, *args: Any, **kwargs: Any) -> Step:
        """Checks the arguments, and returns the step that runs the kernel on them."""
        arguments = self._arguments(args, kwargs)
        textures = _unwrap(arguments)
        placed = ((name, a.device) for name, a in arguments.items() if isinstance(a, Array))
        device = common_device(self.name, placed) or discovery.device()
        hosts = {}
        for name, value in arguments.items():
            if isinstance(value, Array):
                value.layout.storage.require_readable()
                arguments[name] = Array(value.layout, label=value.label)  # a port may be resized
            elif isinstance(value, np.ndarray):
                view = (value.ctypes.data, value.dtype, value.shape, value.strides)
                if view not in hosts:
                    hosts[view] = value, _staging_array(device, name, value)
                arguments[name] = hosts[view][1]
        step = self._call(device, arguments, textures)
        return HostCall(step, list(hosts.values())) if hosts else step

    def python(self, *args: Any, **kwargs: Any) -> None:
        """Runs the function itself on ndarrays, one element at a time, so print and pdb work."""
        from accel_sdk.frontend import python

        arguments = self._arguments(args, kwargs)
        sampling = {name: sampling_defaults(t) for name, t in _unwrap(arguments).items()}
        for name, value in arguments.items():
            if isinstance(value, Array):
                raise ArgumentError(f"{self.name}.python takes ndarrays: pass {name}.numpy()")
        if self.opaque:
            self.apply(self.function, arguments)
        else:
            python.run(self._source, arguments, self._constants, sampling)

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The code that the arrays' device generates from the body for these arguments."""
        step = self.bind(*args, **kwargs)
        step = step.step if isinstance(step, HostCall) else step
        if not isinstance(step, Call | TexturedCall):
            return inspect.getsource(self.function)
        if not hasattr(step.device.driver, "source"):
            raise UnsupportedError(f"{step.device.spec} does not show the code that it runs")
        return str(step.device.driver.source(step.program))

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """What the arrays' device makes of each loop for these arguments, and why. Nothing runs."""
        step = self.bind(*args, **kwargs)
        step = step.step if isinstance(step, HostCall) else step
        if not isinstance(step, Call | TexturedCall):
            text = f"{self.name} is opaque: its body runs in NumPy on the host"
        else:
            text = explain(step if isinstance(step, Call) else step.call, step.program)
        if (backend := step.device.backend) in self.implementations:
            text += (
                f"\n\nIts implementation for {backend} runs instead, if it takes these arguments."
            )
        return text

    def implement(self, backend: str) -> Callable[[F], F]:
        """Registers a faster way to run this kernel on one backend.

        The function takes the device and the kernel's arguments, and returns a callable that
        launches the work, or `NotImplemented` to let the body run.
        """
        if not isinstance(backend, str) or not backend.replace("-", "_").isidentifier():
            raise ArgumentError(f"`implement` takes the name of a backend, not {backend!r}")

        def register(implementation: F) -> F:
            self.implementations.setdefault(backend, []).append(implementation)
            return implementation

        return register

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Calls a function that has this kernel's parameters."""
        bound = inspect.BoundArguments(self._source.signature, dict(arguments))
        return function(*bound.args, **bound.kwargs)

    def _arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._positional and not kwargs and len(args) == len(self._parameters):
            return dict(zip(self._parameters, args, strict=True))
        try:
            bound = self._source.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.name}({', '.join(self._parameters)}): {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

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
        kinds = self._kinds(arguments, textures)
        narrow_atomics = device.info.narrow_atomics
        variant = self._variants.get(key := (narrow_atomics, *kinds.values()))
        if variant is None or not variant.translation.current():
            translation = translate.translate(self._source, kinds, self.fastmath, narrow_atomics)
            variant = self._variants[key] = Variant(translation)
        writes = variant.translation.written
        for name, kind in kinds.items():
            if isinstance(kind, Alias) and kind.of in writes and not variant.in_place_safe(kind.of):
                raise call.overlap_error(self.name, name, kind.of)
        step = Call(self.name, device, variant, arguments, self)
        call.check_writes(self.name, step.layouts, writes)
        return textured(step, textures) if textures else step

    def _kinds(self, arguments: dict[str, Any], textures: Mapping[str, Texture]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {}
        seen: dict[Layout, str] = {}
        for name, value in arguments.items():
            if isinstance(value, Array) and name not in self._constants:
                layout = value.layout
                sampling = sampling_defaults(textures[name]) if name in textures else ()
                shareable = all(layout.shape) and not sampling
                first = seen.setdefault(layout, name) if shareable else name
                own = ArrayKind(layout.dtype, len(layout.shape), layout.unit_axis, sampling)
                kinds[name] = own if first == name else Alias(first)
            elif value is None or name in self._constants:
                if isinstance(value, Array) or not _hashable(value):
                    raise ArgumentError(
                        f"{self.name}: `{name}` is Const, so it takes a number, a string, a tuple "
                        f"or a helper, not a {type(value).__name__}"
                    )
                kinds[name] = Fixed(value)
            elif numbers.is_number(value):
                kinds[name] = type_ = numbers.type_of(value)
                if type(value) not in (int, float, bool):
                    arguments[name] = numbers.cast(value, type_)
            else:
                raise ArgumentError(
                    f"{self.name}: `{name}` is a {type(value).__name__}: pass an array or a "
                    "number, or annotate the parameter with `Const`"
                )
        return kinds


def _unwrap(arguments: dict[str, Any]) -> dict[str, Texture]:
    """Puts each texture's array in its place, and returns the textures."""
    textures = {name: value for name, value in arguments.items() if isinstance(value, Texture)}
    arguments |= {name: texture.array for name, texture in textures.items()}
    return textures


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _staging_array(device: Device, name: str, host: np.ndarray[Any, Any]) -> Array:
    layout = Layout.dense(Storage(device), as_dtype(host.dtype), as_shape(host.shape))
    device.require(layout.dtype)
    layout.storage.reserve(layout.nbytes)
    return Array(layout, label=name)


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
    """Makes a kernel of a function.

    `fastmath` lets a backend contract multiply-adds, so that backends may differ in the last bits.
    An `opaque` kernel's body is ordinary NumPy, and `writes` names the arrays that it changes.
    """
    make = functools.partial(Kernel, fastmath=fastmath, opaque=opaque, writes=writes)
    return make if function is None else make(function)
