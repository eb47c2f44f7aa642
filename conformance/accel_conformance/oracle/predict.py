"""Predicts what steps may leave in a device's arrays, and holds the device to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_conformance.oracle import arithmetic, float_mode
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError, Score, expect_same
from accel_conformance.oracle.intervals import Intervals
from accel_sdk import ir
from accel_sdk.protocols import Launch

_PYTHON_SIZE = 24  # elements of an array: `kernel.python` takes them one at a time


def launches(*steps: Any) -> Iterator[Any]:
    """The kernels' steps within `steps`, as often as they run."""
    for step in steps:
        if hasattr(step, "times"):
            yield from launches(*step.steps * step.times)
        else:
            yield step


def arrays_of(step: Any) -> dict[str, accel.Array]:
    """An array that a launch is given twice goes by its first name."""
    named = {n: value for n, value in step.arguments.items() if isinstance(value, accel.Array)}
    return {name: named[name] for name in getattr(step, "layouts", named)}


def written_by(step: Any) -> list[str]:
    return [name for name, array in arrays_of(step).items() if array.layout in step.writes]


def _positions(array: accel.Array) -> NDArray[np.int64]:
    view = array.view
    axes = np.indices(view.shape, sparse=True)
    return np.asarray(sum((a * s for a, s in zip(axes, view.strides, strict=True)), view.offset))


class Prediction:
    """What a device's memory may hold after some steps that it has not yet run.

    Whatever those steps did not write is read from the device, as exact. With `real`, the bounds
    also hold what exact arithmetic would give.
    """

    def __init__(self, device: accel.Device, real: bool = False) -> None:
        self.device, self.real = device, real
        self.faults = iv.exactly(np.False_)  # whether a guard will have failed
        self._writes: list[tuple[accel.Array, Intervals]] = []

    def read(self, array: accel.Array) -> Intervals:
        view = array.view
        mine = [(a, n) for a, n in self._writes if a.view.buffer is view.buffer and a.size]
        if mine and mine[-1][0].layout == array.layout:
            return mine[-1][1]
        try:
            intervals = iv.exactly(array.numpy())
        except accel.StateError:  # optimised away, so it holds nothing until a step writes it
            intervals = np.full(array.shape, iv.entire(array.dtype))
        for other, held in mine:
            if other.dtype == array.dtype:
                at, theirs = _positions(array).ravel(), _positions(other).ravel()
                _, here, there = np.intersect1d(at, theirs, return_indices=True)
                np.put(intervals, here, held.ravel()[there])
                again = np.unique(at, return_index=True, return_inverse=True)  # if it broadcasts
                intervals = intervals.ravel()[again[1]][again[2]].reshape(array.shape)
        return intervals

    def run(self, *steps: accel.Step) -> "Prediction":
        """Bounds carry over from each of `steps` to the next."""
        for step in launches(*steps):
            arrays = arrays_of(step)
            before = {name: self.read(array) for name, array in arrays.items()}
            after = self.predict(step, before, fused=True)
            for name in written_by(step):
                kept = [(a, n) for a, n in self._writes if a.layout != arrays[name].layout]
                self._writes = [*kept, (arrays[name], after[name])]
        return self

    def predict(
        self, step: Any, before: Mapping[str, Intervals], fused: bool = False
    ) -> dict[str, Intervals]:
        float_mode.restore()
        if not hasattr(step, "program"):
            if not hasattr(step, "kernel"):
                raise accel.UnsupportedError(f"{step.name} is native code, with no body to check")
            return _opaque(step, before, self.real)
        program: ir.Program = step.program
        # Guards report in an array of their own, with codes that start from a uniform.
        guards = (array for array in program.arrays if array.name not in before)
        words = {array.name: iv.exactly(array.dtype.type(0)) for array in guards}
        uniforms = {u.name: u.dtype.type(1) for u in program.uniforms} | step.uniforms
        arrays, info = {**before, **words}, self.device.info
        fused = fused and info.contracts
        after = arithmetic.evaluate(program, arrays, uniforms, info, self.real, fused)
        for word in map(after.pop, words):
            surely, maybe = word["low"] > 0, word["high"] > 0
            self.faults = iv.between(self.faults["low"] | surely, self.faults["high"] | maybe)
        return after

    def launch(self, what: str, launch: Launch) -> None:
        """Calls `launch` and waits. An index that is truly out of range raises `BoundsError`."""
        try:
            launch()
            self.device.synchronize()
        except accel.BoundsError as error:
            if self.faults["high"]:
                raise
            raise ConformanceError(f"{what}: every index is in range, and yet: {error}") from None
        finally:
            float_mode.restore()
        if self.faults["low"]:
            raise ConformanceError(f"{what}: an index is out of range, but nothing was raised")


def check_step(
    step: accel.Step,
    score: Score,
    python: bool = False,
    inputs: Mapping[str, NDArray[Any]] | None = None,
    read: Callable[[str, accel.Array], NDArray[Any]] = lambda name, array: array.numpy(),
) -> None:
    """Runs each launch of `step`, and checks its arrays against bounds from its real inputs.

    With `python`, a small step's `kernel.python` must keep within the same bounds. `inputs` are
    those arrays that the caller knows already, and `read` downloads one after the launch.
    """
    inputs = inputs or {}
    for one in launches(step):
        arrays, prediction, names = arrays_of(one), Prediction(one.device), written_by(one)
        before = {n: inputs[n].copy() if n in inputs else a.numpy() for n, a in arrays.items()}
        after = prediction.predict(one, {name: iv.exactly(host) for name, host in before.items()})
        prediction.launch(one.name, one)
        undecided = score.undecided
        for name, array in arrays.items():
            if name in names:
                score.compare(one.name, name, read(name, array), after[name])
            else:
                expect_same(f"{one.name} changed an input", name, read(name, array), before[name])
        if hasattr(one, "program") and ir.find(one.program.body, ir.Fetch):
            score.undecided = undecided  # other inputs would not decide an order
        if python and hasattr(one, "program") and one.kernel and not prediction.faults["high"]:
            if all(0 < host.size <= _PYTHON_SIZE for host in before.values()):
                _in_python(one, before)
                for name in names:
                    Score().compare(f"{one.name}.python", name, before[name], after[name])


def _in_python(step: Any, hosts: Mapping[str, NDArray[Any]]) -> None:
    by_layout = {step.layouts[name]: host for name, host in hosts.items()}
    arguments = {
        name: by_layout[value.layout] if isinstance(value, accel.Array) else value
        for name, value in step.arguments.items()
    }
    with np.errstate(all="ignore"):
        step.kernel.apply(step.kernel.python, arguments)


def check_launch(
    what: str, launch: Launch, steps: Sequence[accel.Step], arrays: Iterable[accel.Array]
) -> Score:
    """Calls `launch`, and checks that it leaves in `arrays` what `steps`, which do not run, may."""
    score, prediction = Score(), Prediction(steps[0].device).run(*steps)
    allowed = [(array, prediction.read(array)) for array in arrays]
    prediction.launch(what, launch)
    for array, intervals in allowed:
        score.compare(what, array.label or "an array", array.numpy(), intervals)
    return score


def _opaque(step: Any, before: Mapping[str, Intervals], real: bool) -> dict[str, Intervals]:
    """NumPy code has no primitives to follow, so it runs in two precisions.

    A result on which they agree is exact. Any other has the radius of a sum over the largest array.
    """
    written = written_by(step)
    if not all(iv.is_exact(intervals).all() for intervals in before.values()):
        return {
            name: iv.undecided_at(n, np.full(n.shape, name in written))
            for name, n in before.items()
        }

    def run(precision: Callable[[ir.DType], Any]) -> dict[str, NDArray[Any]]:
        hosts = {name: n["low"].astype(precision(iv.dtype_of(n))) for name, n in before.items()}
        _in_python(step, hosts)
        return hosts

    results = run(lambda dtype: dtype)
    after = {name: iv.exactly(values) for name, values in results.items()}
    floats = [name for name in written if results[name].dtype.kind == "f"]
    if floats and (real or step.kernel.implementations.get(step.device.backend)):
        other = {np.dtype(np.float64): np.float32, np.dtype(np.float32): np.float64}
        with np.errstate(all="ignore"):
            second = run(lambda dtype: other.get(dtype, dtype))
            terms = max(values.size for values in results.values())
            for name in floats:
                values = results[name]
                if not np.array_equal(values, second[name], equal_nan=True):
                    size = np.abs(values).max(initial=0, where=np.isfinite(values))
                    radius = terms * np.finfo(values.dtype).eps * size
                    after[name] = iv.around(values - radius, values + radius)
    return after
