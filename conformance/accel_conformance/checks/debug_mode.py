"""The mode "debug": every step against the reference, and every pass against the plan before it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle import predict
from accel_conformance.oracle.compare import ConformanceError, Score, blaming, element, first
from accel_conformance.oracle.races import check_races
from accel_conformance.oracle.steps import arrays_of, kernel_of, launches, programs, written_by
from accel_conformance.oracle.structs import as_floats
from accel_sdk.workflow import Plan, Task

# A quiet NaN in every float dtype, and an integer that nothing is likely to compute.
_POISON = 0x7FFD_7FFD_7FFD_7FFD


def _ports(unit: accel.Unit, *roles: str) -> Iterator[tuple[str, accel.Array]]:
    for name, port in unit.ports().items():
        held = getattr(unit, name)
        for array in held if isinstance(held, tuple) else [held] * (held is not None):
            if port.role in roles and array.placement is not None:
                yield name, array


def _filled(unit: accel.Unit) -> list[tuple[str, accel.Array]]:
    """The unit's own outputs, unless its host work may have written some of them."""
    if type(unit).on_run is not accel.Unit.on_run:
        return []
    return [(n, a) for n, a in _ports(unit, "output") if a.label.startswith(f"{unit.name}.{n}")]


def _poison(array: accel.Array) -> Any:
    return np.array([_POISON] * 2).view(array.dtype)[0] if array.dtype != bool else True


def _launches(tasks: Sequence[Task]) -> Iterator[Any]:
    return launches(*(task.step for task in tasks))


def _written(tasks: Sequence[Task]) -> list[accel.Array]:
    found = (arrays_of(s)[name] for s in _launches(tasks) for name in written_by(s))
    return list({array.layout: array for array in found}.values())


def _check_ranges(unit: accel.Unit) -> None:
    for name, array in _ports(unit, "input", "state"):
        if unit.ports()[name].within and (ends := unit.valid_range(name)):
            (low, high), values = ends, array.numpy()
            # A float that was computed may round to the end of its range.
            below = values <= high if values.dtype.kind == "f" else values < high
            if (outside := ~((low <= values) & below)).any():
                at = first(outside)
                reason = f"{element(name, at)} is {values[at]}, outside [{low}, {high})"
                raise ConformanceError(reason)


def _check_unit(unit: accel.Unit, tasks: Sequence[Task]) -> None:
    _check_ranges(unit)
    outputs = _filled(unit)
    for _, array in outputs:
        array[...] = _poison(array)
    for step in _launches(tasks):
        check_races(step)
        if kernel_of(step) or programs(step):
            predict.check_step(step, Score())
        else:
            step()  # native code has no body to be held to
    for name, array in outputs:
        if array.dtype.itemsize >= 4:  # in fewer bytes, the poison could well be a result
            held = as_floats(array.numpy())
            bits = np.dtype(f"u{held.dtype.itemsize}")
            if (left := held.view(bits) == _poison(array).real.view(bits)).any():
                raise ConformanceError(f"{element(name, first(left))} was not written")


def _run_checking_fusions(plan: Plan, before: Plan) -> None:
    """Bounds grow along a chain of steps, so a fused one is held to just those that it replaced."""
    origins = {position: task for task in before.tasks for position, _ in task.sources}
    for task in plan.tasks:
        parts = list(dict.fromkeys(origins[n] for n, _ in task.sources if n in origins))
        given = {v.layout for v in task.step.arguments.values() if isinstance(v, accel.Array)}
        replaced = list(_launches(parts))
        theirs = {array.layout for step in replaced for array in arrays_of(step).values()}
        predictable = all(programs(step) or kernel_of(step) for step in replaced)
        if len(parts) > 1 and theirs <= given and predictable:
            steps = [part.step for part in parts]
            predict.check_launch(task.step.name, task.step, steps, _written([task]))
        else:
            task.step()


def run_checked(plan: Plan) -> None:
    """Runs the plan as each pass left it, from the same state, and so ends with the last one's."""
    history = [("", plan)]
    while (before := history[0][1].before) is not None:
        history[:1] = [("", before[1]), (before[0], history[0][1])]
    original = history[0][1]
    tasks = {u: list(own) for u, own in itertools.groupby(original.tasks, lambda t: t.units[0])}
    with plan.revealed():
        arrays = [a for a in _written(original.tasks) if a.layout.storage not in plan.temporaries]
        filled = {a.layout.storage for unit in original.units for _, a in _filled(unit)}
        start = [_poison(a) if a.layout.storage in filled else a.numpy() for a in arrays]
        for unit in original.units:
            with blaming(unit.name):
                _check_unit(unit, tasks.get(unit, ()))
        for (_, earlier), (name, later) in itertools.pairwise(history):
            with blaming(f"the pass {name}"):
                _check_pass(later, earlier, arrays, start)


def _check_pass(plan: Plan, before: Plan, arrays: list[accel.Array], start: list[Any]) -> None:
    def put(values: list[Any]) -> None:
        for array, each in zip(arrays, values, strict=True):
            array[...] = each

    expected = [array.numpy() for array in arrays]
    put(start)
    for array in _written(before.tasks + plan.tasks):  # what the last run left could hide a fault
        if array.layout.storage in plan.temporaries or array.layout.storage in plan.pool:
            array[...] = _poison(array)
    _run_checking_fusions(plan, before)
    results = [array.numpy() for array in arrays]
    if not all(iv.same(a, b).all() for a, b in zip(results, expected, strict=True)):
        put(start)  # a sum may merely have been taken in another order
        prediction = predict.Prediction(plan.device).run(*(task.step for task in before.tasks))
        for array, values in zip(arrays, results, strict=True):
            allowed = prediction.read(array)
            Score().compare("compared with the plan before the pass", array.label, values, allowed)
        put(results)
