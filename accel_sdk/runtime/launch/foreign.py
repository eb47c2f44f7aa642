"""Other libraries' arrays as a kernel's arguments: in place if the device can, or else copied."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, PlacementError
from accel_sdk.frontend.composites import mapped
from accel_sdk.protocols import Launch
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.launch import call, workspace
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory import dlpack, exchange, transfer
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_shape


class Borrowed(NamedTuple):
    """An argument, and the array that stands for it on the device."""

    host: NDArray[Any] | None  # none if it is in a GPU's memory
    array: Array
    is_copy: bool


def is_tensor(value: object) -> bool:
    """Whether it is an array of some library other than NumPy."""
    speaks = hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return speaks and not isinstance(value, np.ndarray | np.generic | Array)


def unwrapped(kernel: str, name: str, tensor: Any) -> Any:
    """An ndarray over a tensor's memory if that is the host's, or else the tensor."""
    if getattr(tensor, "requires_grad", False):
        raise ArgumentError(
            f"{kernel}: `{name}` requires a gradient, which would not pass through a kernel: "
            f"call accel.as_torch({kernel}) instead, or pass {name}.detach()"
        )
    try:
        if getattr(tensor, "is_neg", bool)():  # DLPack has no word for that
            raise ValueError("torch has yet to negate it: pass its resolve_neg()")
        on_host = dlpack.dlpack_device(tensor) == dlpack.HOST
        region = dlpack.on_host(tensor) if on_host else None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        kind = type(tensor).__name__
        raise ArgumentError(
            f"{kernel}: `{name}` is a {kind} that cannot be used: {error}"
        ) from None
    return tensor if region is None else region.ndarray()


def borrow(
    kernel: str, device: BaseDevice, arguments: dict[str, Any], copy: bool = False
) -> list[Borrowed]:
    """Puts an Array in the place of each ndarray and tensor. With `copy`, no ndarray is shared."""
    own = [value.layout for value in arguments.values() if isinstance(value, Array)]
    found: dict[Hashable, Borrowed] = {}
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            where = value.__array_interface__["data"]
            if (key := (where[0], value.dtype, value.shape, value.strides)) not in found:
                layout = None
                # An Array that is mapped has no address by which an overlap could be seen.
                if hasattr(device.driver, "share") and not (copy or (own and device.mappings)):
                    with contextlib.suppress(dlpack.SharingError):
                        layout = exchange.share(device, value, None)
                if is_copy := layout is None or any(map(layout.overlaps, own)):
                    layout = transfer.allocate(device, as_dtype(value.dtype), as_shape(value.shape))
                found[key] = Borrowed(value, Array(layout, label=name), is_copy)
            arguments[name] = found[key].array
        elif is_tensor(value):
            try:
                layout = exchange.share(device, value, None)
            except dlpack.SharingError as error:
                reason = str(error).removesuffix(": drop copy=False")
                raise PlacementError(
                    f"{kernel}: `{name}`: {reason}: move it with device.array(...)"
                ) from None
            place = layout.storage.address, *layout[1:]
            borrowed = found.setdefault(place, Borrowed(None, Array(layout, label=name), False))
            arguments[name] = borrowed.array
    return list(found.values())


def like(tensor: Any, result: Any) -> Any:
    """`result`, with its arrays as those of the library that `tensor` is from."""
    if hasattr(tensor, "__array_namespace__"):
        library = tensor.__array_namespace__()
    else:
        packages = (kind.__module__.partition(".")[0] for kind in type(tensor).__mro__)
        libraries = (sys.modules.get(package) for package in packages)
        library = next((each for each in libraries if hasattr(each, "from_dlpack")), None)

    def convert(part: Any) -> Any:
        return (
            library.from_dlpack(part) if library and isinstance(part, np.ndarray | Array) else part
        )

    return mapped(result, convert)


def would_race(step: Step, borrowed: Sequence[Borrowed]) -> bool:
    """Whether it writes in place to an ndarray that may show one element under two indices."""
    return any(
        host is not None and _may_repeat(array.layout) and array.layout in step.writes
        for host, array, _ in borrowed
    )


def _may_repeat(layout: Layout) -> bool:
    span = 1
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if extent > 1 and stride < span:
            return all(layout.shape)
        span += (extent - 1) * stride
    return False


class ForeignCall(Step):
    """A step on other libraries' arrays. Each launch returns when they are safe to use."""

    def __init__(self, step: Step, borrowed: Sequence[Borrowed], tensor: Any) -> None:
        """With a `tensor`, its results are arrays of the same library."""
        self.name, self.device, self.step, self.borrowed = step.name, step.device, step, borrowed
        self.arguments, self.tensor = step.arguments, tensor
        hosts = [(host, array, is_copy) for host, array, is_copy in borrowed if host is not None]
        self.copies = [(host, array) for host, array, is_copy in hosts if is_copy]
        written = step.writes if self.copies else ()
        self.results = [(host, array) for host, array in self.copies if array.layout in written]
        for host, array, _ in (each for each in hosts if each[1].layout in written):
            if not host.flags.writeable:
                raise call.read_only_error(self.name, array.label)
            for other, twin, _ in hosts:
                if twin is not array and np.shares_memory(host, other):
                    raise call.overlap_error(self.name, array.label, twin.label)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickled array no longer shares its ndarray's memory, so each launch has to copy."""
        vars(self).update({"tensor": None} | state)
        pairs = state["hosts"] if "hosts" in state else [each[:2] for each in self.borrowed]
        self.borrowed = [Borrowed(host, array, host is not None) for host, array in pairs]
        self.copies = [(host, array) for host, array in pairs if host is not None]
        self.results = [(host, a) for host, a in self.copies if a.layout in self.writes]
        self._epoch = -1

    @property
    def result(self) -> Any:
        """Arrays, if it was given any."""
        hosts = {array.layout: host for host, array, _ in self.borrowed}
        given = (value for name, value in self.arguments.items() if " " not in name)
        is_foreign = all(value.layout in hosts for value in given if isinstance(value, Array))
        is_on_host = is_foreign and all(host is not None for host in hosts.values())

        def convert(part: Any) -> Any:
            if isinstance(part, Array) and hosts.get(part.layout) is not None:
                return hosts[part.layout]
            return workspace.on_host(part) if is_on_host else part

        result = mapped(self.step.result, convert)
        return like(self.tensor, result) if is_foreign and self.tensor is not None else result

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
        return ForeignCall(self.step.given(changes), self.borrowed, self.tensor)

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        finish = self.step.prepare(programs)
        return lambda: functools.partial(_run, self.device, self.copies, finish(), self.results)


_Copies = Sequence[tuple[NDArray[Any], Array]]


def _run(device: BaseDevice, copies: _Copies, launch: Launch, results: _Copies) -> None:
    for host, array in copies:
        array[...] = host
    launch()
    device.synchronize()
    for host, array in results:
        host[...] = array.numpy()
