"""Checks a kernel on a device against its body's radii."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance import values
from accel_conformance.placing import Placed
from accel_conformance.races import check_races
from accel_conformance.scripts import Script
from accel_conformance.shadow import check_step, written_by
from accel_conformance.stretching.kernels import stretch_kernel
from accel_conformance.trial import SEEDS, Trial
from accel_conformance.values import Host
from accel_conformance.verdict import ConformanceError
from accel_sdk import ir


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

    def bind(self, device: accel.Device) -> tuple[Any, dict[str, Placed]]:
        placed = {name: Placed(device, x, n) for n, (name, x) in enumerate(self.hosts.items())}
        arguments = self.replaced({name: each.array for name, each in placed.items()}).arguments
        return self.kernel.apply(self.kernel.bind, arguments), placed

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

    def check(self, trial: Trial, python: bool = True) -> dict[str, accel.Array]:
        """Runs it, and returns the arrays as the device left them."""
        with trial.example(lambda: self.script(trial.device)):
            step, placed = self.bind(trial.device)
            with contextlib.suppress(accel.BoundsError):  # raised only if the body says so too
                check_step(step, score=trial.score, python=python)
            for name, each in placed.items():
                each.check_margins(self.kernel.name, name)
        return {name: each.array for name, each in placed.items()}

    def check_each(self, trial: Trial, python: bool = True) -> dict[str, accel.Array]:
        """For arrays of one length whose elements are independent: a failure shrinks to one."""
        try:
            return self.check(trial, python)
        except ConformanceError as failure:
            if failure.index:
                at = failure.index[-1]
                self.replaced({n: h[..., at : at + 1] for n, h in self.hosts.items()}).check(trial)
            raise


def compile_together(trial: Trial, examples: Iterable[Example]) -> None:
    """One build for many kernels. If it fails, each will be built, and fail, alone."""
    if not trial.traced:
        with contextlib.suppress(accel.Error):
            trial.device.compile([example.bind(trial.device)[0].program for example in examples])


def _redrawn(example: Example, step: Any, kind: values.Kind, rng: np.random.Generator) -> Example:
    program = getattr(step, "program", None)
    indexes = program is None or len(program.arrays) > len(step.layouts)
    loops = program is None or bool(ir.find(program.body, ir.Loop))
    drawn = {}
    for name, host in example.hosts.items():
        low, high = (host.min(), host.max()) if host.size else (0, 0)
        if name in written_by(step) and step.layouts[name] not in step.reads:
            new = values.poison(host.shape, host.dtype)
        elif host.dtype.kind in "iu" and indexes:
            new = rng.permutation(host.ravel()).reshape(host.shape)
        elif host.dtype.kind in "iu":
            within = (int(low), int(high) + 1) if low < high else (0, 4)
            new = values.filled(kind, host.shape, host.dtype, rng, within)
        elif loops and host.dtype.kind == "f":  # another value might never end a `while`
            new = (
                values.filled(kind, host.shape, host.dtype, rng, (low, high))
                if low < high
                else host
            )
        else:
            new = values.filled(kind, host.shape, host.dtype, rng)
        drawn[name] = values.arranged(np.array(new), values.layout_of(host))
    return example.replaced(drawn)


def check_kernel(
    kernel: accel.Kernel,
    /,
    *args: Any,
    device: accel.Device | str | None = None,
    examples: int = 10,
    **kwargs: Any,
) -> None:
    """Checks `kernel` on these arguments, and on `examples` more with their dtypes and shapes.

    Unless `examples` is 0, each dimension then goes in turn to real sizes. The device, with any
    `implement` that it has, and `kernel.python` must both stay within the body's radii. The
    arguments are left as they were. A failure is an `AssertionError`.
    """
    __tracebackhide__ = True
    if not isinstance(kernel, accel.Kernel):
        raise accel.ArgumentError(f"check_kernel takes a function under @kernel, not {kernel!r}")
    example = Example.of(kernel, *args, **kwargs)
    given = {n: v for n, v in example.arguments.items() if isinstance(v, accel.Array)}
    home = next((array.device for array in given.values()), None)
    trial = Trial(accel.device(device or home), kernel.name)
    example = example.replaced(
        {name: values.arranged(a.numpy(), values.layout_of(a)) for name, a in given.items()}
    )
    if not example.hosts:
        raise accel.ArgumentError(f"{kernel.name} is given no array, so there is nothing to check")
    step, _ = example.bind(trial.device)
    with trial.example(lambda: example.script(trial.device)):
        check_races(step)
    if examples:  # first, as a drawn failure is simpler than a given one
        trial.explore(
            st.tuples(st.sampled_from(values.KINDS), SEEDS),
            lambda drawn: _redrawn(example, step, drawn[0], trial.rng(drawn[1])).check(trial),
            examples,
        )
    example.check(trial)
    if examples:
        stretch_kernel(trial, example, step)
    trial.score.insist(kernel.name)
