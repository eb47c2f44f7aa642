"""A kernel with its arguments, which can bind itself, check itself and write its script."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.padded import PaddedArray
from accel_conformance.inputs.scripts import Script
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.predict import check_step


@attrs.frozen(eq=False)
class Example:
    """A kernel and its arguments by name, with ndarrays for arrays."""

    kernel: accel.Kernel
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, kernel: accel.Kernel, /, *args: Any, **kwargs: Any) -> Example:
        try:
            return cls(kernel, inspect.signature(kernel).bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise accel.ArgumentError(f"{kernel.name}: {error}") from None

    @property
    def hosts(self) -> dict[str, Host]:
        """An array that is given twice goes by its first name."""
        named = ((n, v) for n, v in self.arguments.items() if isinstance(v, np.ndarray))
        return dict(reversed({id(v): (n, v) for n, v in reversed(list(named))}.values()))

    def replaced(self, arrays: Mapping[str, Any]) -> Example:
        new = {id(self.arguments[name]): array for name, array in arrays.items()}
        return Example(self.kernel, {n: new.get(id(v), v) for n, v in self.arguments.items()})

    def bind(self, device: accel.Device) -> tuple[Any, dict[str, PaddedArray]]:
        padded = {name: PaddedArray(device, x, n) for n, (name, x) in enumerate(self.hosts.items())}
        arguments = self.replaced({name: each.array for name, each in padded.items()}).arguments
        return self.kernel.apply(self.kernel.bind, arguments), padded

    def script(self, device: accel.Device) -> str:
        script = Script()
        kernel, names = script.name(self.kernel), {}
        for name, host in self.hosts.items():
            names[id(host)] = name + "_" * (name in (kernel, "np", "inf", "nan"))
            script.lines.append(f"{names[id(host)]} = {script.value(host)}")
        parameters, given = inspect.signature(self.kernel).parameters, []
        for position, (name, value) in enumerate(self.arguments.items()):
            text = names.get(id(value)) or script.value(value)
            in_place = list(parameters)[position] == name
            keyword = parameters[name].kind == inspect.Parameter.KEYWORD_ONLY or not in_place
            given.append(f"{name}={text}" if keyword else text)
        return script.call("check_kernel", kernel, *given, f"device={device.spec!r}", "examples=0")

    def check(self, context: Context, python: bool = True) -> dict[str, accel.Array]:
        """Runs it, and returns the arrays as the device left them."""
        with context.example(lambda: self.script(context.device)):
            step, padded = self.bind(context.device)
            with contextlib.suppress(accel.BoundsError):  # raised only if the body says so too
                check_step(step, score=context.score, python=python)
            for name, each in padded.items():
                each.check_margins(self.kernel.name, name)
        return {name: each.array for name, each in padded.items()}

    def check_each(self, context: Context, python: bool = True) -> dict[str, accel.Array]:
        """For arrays of one length whose elements are independent: a failure shrinks to one."""
        try:
            return self.check(context, python)
        except ConformanceError as failure:
            if failure.index:
                at = failure.index[-1]
                self.replaced({n: h[..., at : at + 1] for n, h in self.hosts.items()}).check(
                    context
                )
            raise


def compile_together(context: Context, examples: Iterable[Example]) -> None:
    """One build for many kernels. If it fails, each will be built, and fail, alone."""
    if not context.traced:
        with contextlib.suppress(accel.Error):
            context.device.compile(
                [example.bind(context.device)[0].program for example in examples]
            )
