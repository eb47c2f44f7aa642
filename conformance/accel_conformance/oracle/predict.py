"""Predicts what steps may leave in a device's arrays, and holds the device to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_conformance.oracle import arithmetic, float_mode, python_run
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError, Score, expect, expect_same
from accel_conformance.oracle.intervals import Intervals
from accel_conformance.oracle.steps import (
    arrays_of,
    kernel_of,
    launches,
    names_within,
    parts,
    programs,
    scratch_of,
    written_by,
)
from accel_conformance.oracle.structs import as_complex, as_floats, returned
from accel_sdk import ir
from accel_sdk.protocols import Launch

_PYTHON_SIZE = 24  # elements of an array: `kernel.python` takes them one at a time
FAULTS = accel.BoundsError, accel.UsageError, accel.RangeError, np.linalg.LinAlgError
"""What a launch raises for its data: a guard or an `assert` that fails, or a singular matrix."""


def _positions(array: accel.Array) -> NDArray[np.int64]:
    view = array.view
    axes = np.indices(view.shape, sparse=True)
    at = np.asarray(sum((a * s for a, s in zip(axes, view.strides, strict=True)), view.offset))
    return np.stack([2 * at, 2 * at + 1], -1) if view.dtype.kind == "c" else at


def _exactly(hosts: Mapping[str, NDArray[Any]]) -> dict[str, Intervals]:
    return {name: iv.exactly(as_floats(host)) for name, host in hosts.items()}


def _as_held(array: accel.Array, floats: NDArray[Any]) -> NDArray[Any]:
    return as_complex(floats) if array.dtype.kind == "c" else floats


class Prediction:
    """What a device's memory may hold after some steps that it has not yet run.

    Whatever those steps did not write is read from the device, as exact. With `real`, the bounds
    also hold what exact arithmetic would give. Those of a complex array are of its two parts.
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
            intervals = iv.exactly(as_floats(array.numpy()))
        except accel.StateError:  # optimised away, so it holds nothing until a step writes it
            blank = as_floats(np.empty(array.shape, array.dtype))
            intervals = np.full(blank.shape, iv.entire(blank.dtype))
        for other, held in mine:
            if other.dtype == array.dtype:
                at, theirs = _positions(array).ravel(), _positions(other).ravel()
                _, here, there = np.intersect1d(at, theirs, return_indices=True)
                np.put(intervals, here, held.ravel()[there])
                again = np.unique(at, return_index=True, return_inverse=True)  # if it broadcasts
                intervals = intervals.ravel()[again[1]][again[2]].reshape(intervals.shape)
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
        if parts(step) != [step]:
            return self._series(step, before, fused)
        if not hasattr(step, "program"):
            if not hasattr(step, "kernel"):
                raise accel.UnsupportedError(
                    f"{step.name} is hand-written code, with no Python body to check it against"
                )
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

    def _series(
        self, step: Any, before: Mapping[str, Intervals], fused: bool
    ) -> dict[str, Intervals]:
        held = dict(before)
        for part in parts(step):
            names = names_within(step, part)
            try:
                after = self.predict(part, {n: held[outer] for n, outer in names.items()}, fused)
            except FAULTS:
                self.faults = iv.exactly(np.True_)
                break
            held |= {outer: after[name] for name, outer in names.items()}
        return held

    def launch(self, what: str, launch: Launch) -> None:
        """Calls `launch` and waits. It raises one of `FAULTS` only if the body may too."""
        try:
            launch()
            self.device.synchronize()
        except FAULTS as error:
            if self.faults["high"]:
                raise
            if not isinstance(error, accel.BoundsError):
                raise ConformanceError(
                    f"{what}: its code should not fail, but the device raised: {error}"
                ) from error
            raise ConformanceError(
                f"{what}: every index is in range, but the device raised: {error}"
            ) from None
        finally:
            float_mode.restore()
        if self.faults["low"]:
            reason = "an `assert` fails or an index is out of range, but nothing was raised"
            raise ConformanceError(f"{what}: {reason}")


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
        arrays, kernel = arrays_of(one), kernel_of(one)
        before = {n: inputs[n].copy() if n in inputs else a.numpy() for n, a in arrays.items()}
        after = None
        if parts(one) == [one] or kernel.implementations.get(one.device.backend):
            after = _check_part(one, score, before, read, written_by(one))
        else:
            _check_series(one, score, read)
        given = [host for name, host in before.items() if " " not in name]
        if python and kernel and programs(one) and all(0 < x.size <= _PYTHON_SIZE for x in given):
            _check_python(one, before, after)


def _check_part(
    step: Any,
    score: Score,
    before: Mapping[str, NDArray[Any]],
    read: Callable[[str, accel.Array], NDArray[Any]],
    kept: Sequence[str],
) -> dict[str, Intervals] | None:
    """Gives the bounds, unless a guard may fail. `kept` names what it writes for others to read."""
    prediction, undecided, scratch = Prediction(step.device), score.undecided, scratch_of(step)
    after = prediction.predict(step, _exactly(before))
    prediction.launch(step.name, step)
    for name, array in arrays_of(step).items():
        if name in kept:
            label = f"the kernel's `{name}`" if " " in name else name
            score.compare(step.name, label, read(name, array), after[name])
        elif name not in scratch:
            expect_same(f"{step.name} changed an input", name, read(name, array), before[name])
    if any(ir.find(program.body, ir.Fetch) for program in programs(step)):
        score.undecided = undecided  # other inputs would not decide an order
    return None if prediction.faults["high"] else after


def _check_series(
    step: Any, score: Score, read: Callable[[str, accel.Array], NDArray[Any]]
) -> None:
    """Each part starts from what the device holds, as bounds cannot follow the host's work."""
    for n, part in enumerate(all_parts := parts(step)):
        names, needed = names_within(step, part), set[str]()
        for later in all_parts[n + 1 :]:
            if hasattr(later, "program"):
                needed.update(access.array.name for access in ir.accesses(later.program.body))
            else:
                needed.update(names_within(step, later).values())
        kept = [*written_by(part), *(name for name in scratch_of(part) if name in needed)]
        before = {name: array.numpy() for name, array in arrays_of(part).items()}
        _check_part(part, score, before, lambda name, a: read(names[name], a), kept)  # noqa: B023


def _result_bounds(step: Any, after: Mapping[str, Intervals]) -> dict[str, Intervals | None]:
    """Only a step knows how its arrays make its result, so it is shown each end of their bounds.

    A part whose length is undecided has none.
    """
    if step.result is None:
        return {}
    arrays, ends = arrays_of(step), []
    held = {name: arrays[name].numpy() for name in written_by(step)}
    try:
        for end in ("low", "high"):
            for name in held:
                arrays[name][...] = _as_held(arrays[name], after[name][end])
            ends.append({n: as_floats(x) for n, x in returned(step.result).items()})
    finally:
        for name, values in held.items():
            arrays[name][...] = values
    low, high = ends
    return {n: iv.between(x, high[n]) if x.shape == high[n].shape else None for n, x in low.items()}


def _check_python(
    step: Any, hosts: Mapping[str, NDArray[Any]], after: Mapping[str, Intervals] | None
) -> None:
    kernel, what = kernel_of(step), f"{step.name}.python"
    is_complex = any(
        np.iscomplexobj(x)
        for x in (*hosts.values(), *step.arguments.values())
        if isinstance(x, np.ndarray | np.generic | complex)
    )
    differs = is_complex or python_run.has_other_formulas(kernel.function)
    if differs and not python_run.are_ordinary(
        host for name, host in hosts.items() if step.arguments[name].layout in step.reads
    ):
        return
    if differs or after is None:
        prediction = Prediction(step.device, real=differs)
        after = prediction.predict(step, _exactly(hosts))
        if prediction.faults["high"]:
            return
    allowed = {name: after[name] for name in written_by(step) if " " not in name}
    results = _result_bounds(step, after)
    try:
        got = returned(python_run.in_python(kernel, step, hosts))
    except np.linalg.LinAlgError:  # where a kernel's small inverse gives infinities
        return
    except accel.UsageError as error:
        if type(error) is accel.UsageError:  # it is or calls a gradient, which has no Python
            return
        raise
    expect(got.keys() == results.keys(), f"{what} returns {[*got]}, not {[*results]}")
    for name, bounds in (allowed | results).items():
        if bounds is not None:
            values = as_floats(got[name] if name in results else hosts[name])
            expect(
                values.shape == bounds.shape,
                f"{what}: {name} has shape {values.shape}, not {bounds.shape}",
            )
            bounds = python_run.for_another_formula(bounds) if differs else bounds
            Score().compare(what, name, values.astype(iv.dtype_of(bounds)), bounds)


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
        hosts = {name: _as_held(step.arguments[name], host) for name, host in hosts.items()}
        python_run.in_python(step.kernel, step, hosts)
        return {name: as_floats(host) for name, host in hosts.items()}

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
