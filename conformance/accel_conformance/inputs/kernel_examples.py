"""A kernel with its arguments, which can bind itself, check itself and write its script."""

import contextlib
import inspect
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.padded import PaddedArray
from accel_conformance.inputs.scripts import Script, define
from accel_conformance.inputs.values import Host, downloaded, poison
from accel_conformance.oracle import structs
from accel_conformance.oracle.compare import blaming
from accel_conformance.oracle.predict import FAULTS, check_step
from accel_conformance.oracle.steps import programs, scratch_of, written_by
from accel_sdk import ir


@attrs.frozen(eq=False)
class Example:
    """A kernel and its arguments by name, with ndarrays for arrays, in structs too."""

    kernel: accel.Kernel
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, kernel: accel.Kernel, /, *args: Any, **kwargs: Any) -> Self:
        if kernel.derivative:
            args, kwargs = kernel.derivative.by_keyword(args, kwargs)
        try:
            return cls(kernel, inspect.signature(kernel).bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise accel.ArgumentError(f"{kernel.name}: {error}") from None

    @property
    def leaves(self) -> dict[str, Any]:
        """With the parts of each struct in its place, by names such as `world.dt`."""
        return structs.leaves(self.arguments)

    @property
    def hosts(self) -> dict[str, Host]:
        """An array that is given twice goes by its first name."""
        named = ((n, v) for n, v in self.leaves.items() if isinstance(v, np.ndarray))
        return dict(reversed({id(v): (n, v) for n, v in reversed(list(named))}.values()))

    def replaced(self, arrays: Mapping[str, Any]) -> "Example":
        leaves = self.leaves
        new = {id(leaves[name]): array for name, array in arrays.items()}
        return self.mapped(lambda name, value: new.get(id(value), value))

    def mapped(self, convert: Callable[[str, Any], Any]) -> "Example":
        given = self.arguments.items()
        return Example(self.kernel, {n: structs.mapped(n, value, convert) for n, value in given})

    def on_host(self) -> "Example":
        """With an ndarray of the same layout for each Array."""
        arrays = {n: a for n, a in self.leaves.items() if isinstance(a, accel.Array)}
        return self.replaced({name: downloaded(array) for name, array in arrays.items()})

    def bind(self, device: accel.Device) -> tuple[Any, dict[str, PaddedArray]]:
        padded = {name: PaddedArray(device, x, n) for n, (name, x) in enumerate(self.hosts.items())}
        arguments = self.replaced({name: each.array for name, each in padded.items()}).arguments
        return self.kernel.apply(self.kernel.bind, arguments), padded

    def script(self, device: accel.Device) -> str:
        script = Script()
        kernel = script.name(self.kernel)
        for name, host in self.hosts.items():
            name = re.sub(r"\W", "_", name) + "_" * (name in (kernel, "np", "inf", "nan"))
            script.lines.append(f"{name} = {script.value(host)}")
            script.variables[id(host)] = name
        parameters, given = inspect.signature(self.kernel).parameters, []
        for position, (name, value) in enumerate(self.arguments.items()):
            text = script.value(value)
            in_place = list(parameters)[position] == name
            keyword = parameters[name].kind == inspect.Parameter.KEYWORD_ONLY or not in_place
            given.append(f"{name}={text}" if keyword else text)
        return script.call("check_kernel", kernel, *given, f"device={device.spec!r}", "examples=0")

    def check(self, context: Context, python: bool = True) -> dict[str, accel.Array]:
        """Runs it, and returns the arrays as the device left them."""

        def read(name: str, array: accel.Array) -> Host:
            return padded[name].checked(self.kernel.name, name) if name in padded else array.numpy()

        with context.example(lambda: self.script(context.device)):
            step, padded = self.bind(context.device)
            for name in (*scratch_of(step), *written_by(step)):
                if " " in name:  # the kernel's own, whose memory may hold an earlier run's results
                    own = step.arguments[name]
                    own[...] = poison(own.shape, own.dtype)
            try:
                with (
                    contextlib.redirect_stdout(io.StringIO())
                    if _may_print(step)
                    else contextlib.nullcontext()
                ):
                    check_step(step, context.score, python, self.hosts, read)
            except FAULTS:  # raised only if the body says so too
                for name, each in padded.items():
                    read(name, each.array)
        return {name: each.array for name, each in padded.items()}

    def check_relaunches(self, context: Context) -> None:
        """A bound step must see what its arrays hold at each launch, and keep nothing between.

        The kernel must take the same values backwards too.
        """
        with context.example(str):  # `check_kernel` launches once, so it would not show this
            step, padded = self.bind(context.device)
            for turn in range(3):
                for name, host in self.hosts.items():
                    padded[name].write(np.flip(host) if turn % 2 else host)
                with blaming(f"launch {turn + 1} of one bound step"):
                    check_step(step, context.score)


def _may_print(step: Any) -> bool:
    """A printed line gets its place in the log from an atomic."""
    return any(ir.find(program.body, ir.Fetch) for program in programs(step))


Factory: TypeAlias = Callable[..., Example]
"""Makes an example from arguments by name, and ignores those that its kernel does not take."""


def factory(source: str, **fixed: Any) -> Factory:
    def make(**arguments: Any) -> Example:
        kernel, given = define(source), arguments | fixed
        return Example(kernel, {name: given[name] for name in inspect.signature(kernel).parameters})

    return make


def build_together(device: accel.Device, examples: Iterable[Example]) -> None:
    """One build for many kernels. What goes wrong here will again in its own check."""
    steps = []
    for example in examples:
        with contextlib.suppress(accel.Error):
            steps.append(example.bind(device)[0])
    with contextlib.suppress(accel.Error):
        device.compile(program for step in steps for program in programs(step))
