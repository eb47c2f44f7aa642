"""Checks a kernel on a device against its body's bounds."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks.derivatives import check_derivative
from accel_conformance.inputs import values
from accel_conformance.inputs.context import SEEDS, Context
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.stretching.kernels import stretch_kernel
from accel_conformance.oracle.races import check_races
from accel_conformance.oracle.steps import arrays_of, written_by
from accel_conformance.oracle.structs import as_floats
from accel_sdk import ir


def _redrawn(example: Example, step: Any, kind: values.Kind, rng: np.random.Generator) -> Example:
    program = getattr(step, "program", None)
    indexes = program is None or len(program.arrays) > len(arrays_of(step))
    loops = program is None or bool(ir.find(program.body, ir.Loop))
    drawn = {}
    for name, host in example.hosts.items():
        low, high = (as_floats(host).min(), as_floats(host).max()) if host.size else (0, 0)
        if name in written_by(step) and step.arguments[name].layout not in step.reads:
            new = values.poison(host.shape, host.dtype)
        elif host.dtype.kind in "iu" and indexes:
            new = rng.permutation(host.ravel()).reshape(host.shape)
        elif host.dtype.kind in "iu":
            within = (int(low), int(high) + 1) if low < high else (0, 4)
            new = values.filled(kind, host.shape, host.dtype, rng, within)
        elif loops and host.dtype.kind in "fc":  # another value might never end a `while`
            within = low, high
            new = values.filled(kind, host.shape, host.dtype, rng, within) if low < high else host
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
    """Checks that a device runs `kernel` correctly, with no tolerance for you to pick.

    It works out from the kernel's code how far rounding may move each result. What the device
    writes and returns must stay within that, and so must the kernel run as plain Python. Parallel
    iterations must not race. A gradient must also agree with finite differences.

    - `kernel`: a function that is decorated with `@kernel`, or a gradient of one. If it has a
      hand-written implementation for the device, that is what is checked.
    - `args`, `kwargs`: arguments to call it with. They are left as they were.
    - `device`: by default, that of the arguments, or else the default device.
    - `examples`: how many more sets of random values to try, with the same dtypes and shapes.
      Unless it is 0, each dimension is then also tried at larger sizes.

    A failure raises `ConformanceError`, an `AssertionError` that ends in a script to show it again.
    """
    __tracebackhide__ = True
    if not isinstance(kernel, accel.Kernel):
        raise accel.ArgumentError(
            f"check_kernel takes a function that is decorated with @kernel, not {kernel!r}"
        )
    example = Example.of(kernel, *args, **kwargs)
    home = next((a.device for a in example.leaves.values() if isinstance(a, accel.Array)), None)
    context, example = Context(accel.device(device or home), kernel.name), example.on_host()
    if not example.hosts:
        raise accel.ArgumentError(f"{kernel.name} is given no array, so there is nothing to check")
    step, _ = example.bind(context.device)
    with context.example(lambda: example.script(context.device)):
        check_races(step)
    if examples:  # first, as a drawn failure is simpler than a given one
        context.explore(
            st.tuples(st.sampled_from(values.KINDS), SEEDS),
            lambda drawn: _redrawn(example, step, drawn[0], context.rng(drawn[1])).check(context),
            examples,
        )
    example.check(context)
    check_derivative(context, example)
    if examples:
        stretch_kernel(context, example, step)
    context.score.require_decided(kernel.name)
