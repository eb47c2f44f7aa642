"""Checks a unit: its steps, its reference, its state, its clones and its gradient."""

from __future__ import annotations

import functools
import shutil
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance import drawing, gradients, values
from accel_conformance import intervals as iv
from accel_conformance.drawing import Draw, arrays_at
from accel_conformance.races import check_races
from accel_conformance.references import Reference
from accel_conformance.scripts import Script
from accel_conformance.shadow import Shadow, check_step
from accel_conformance.trial import Trial
from accel_conformance.values import Host
from accel_conformance.verdict import ConformanceError, Score, element, expect, expect_same, first

_HELD = ("input", "state", "parameter")
_RESULTS = ("output", "state", "parameter")


def _contents(unit: accel.Unit, *roles: str) -> dict[str, Host]:
    return {name: array.numpy() for name, array in arrays_at(unit, *roles)}


def _expect_contents(what: str, unit: accel.Unit, wanted: dict[str, Host]) -> None:
    for name, array in arrays_at(unit, "output", *_HELD):
        if name in wanted:
            expect_same(what, name, array.numpy(), wanted[name])


def _script(cls: type, keywords: dict[str, Any], device: accel.Device) -> str:
    script = Script()
    name = script.name(cls)
    given = [f"    {key}={script.value(value, device.spec)}," for key, value in keywords.items()]
    script.lines += [f"unit = {name}(", *given, ")"]
    return script.call("check_unit", "unit", f"device={device.spec!r}")


def _keywords(unit: accel.Unit) -> dict[str, Any]:
    """What makes the unit again as it is now."""
    fields = drawing.settings_of(type(unit)).items()
    keywords = {n: getattr(unit, n) for n, f in fields if getattr(unit, n) is not f.default}
    for label, array in arrays_at(unit, *_HELD):
        name, listed, _ = label.partition("[")
        host = values.arranged(array.numpy(), values.layout_of(array))
        keywords[name] = [*keywords.get(name, []), host] if listed else host
    return keywords


def _poison(unit: accel.Unit, which: int) -> None:
    for _, array in arrays_at(unit, "output"):
        array[...] = values.poison(array.shape, array.dtype, which)


def _check_run(trial: Trial, unit: accel.Unit, python: bool) -> None:
    """One run of `unit`, against the same run of a clone that goes a step at a time."""
    name, twin = type(unit).__name__, unit.clone()
    inputs = _contents(unit, "input")
    _expect_contents(f"a clone of {name} differs from it", twin, inputs)
    reference = Reference(twin) if hasattr(twin, "reference") else None
    held = _contents(unit, *_RESULTS)
    _poison(twin, 0)
    twin.on_run()
    given = twin.steps()
    steps = [given] if isinstance(given, accel.Step) else list(given or ())
    shadow = Shadow(trial.device, real=True).run(*steps)
    allowed = {label: shadow.read(array) for label, array in arrays_at(twin, *_RESULTS)}
    for step in steps:
        check_races(step)
        check_step(step, score=trial.score, python=python)
    _expect_contents(f"running a clone of {name} changed the original", unit, held)

    _poison(unit, 1)
    unit.run()
    _expect_contents(f"{name} changed an input", unit, inputs)
    results, stepwise = _contents(unit, *_RESULTS), _contents(twin, *_RESULTS)
    for label, got in results.items():
        expect(got.shape == allowed[label].shape, f"{name}.{label} differs in shape from a clone's")
        unwritten = iv.same(stepwise[label], values.poison((), got.dtype))
        if (unwritten := unwritten & ~iv.same(stepwise[label], got)).any():
            raise ConformanceError(f"{name} never writes {element(label, first(unwritten))}")
        Score().compare(f"{name}, run whole", label, got, allowed[label])
    if reference is not None:
        reference.check(unit, allowed)
        for numbers in allowed.values():
            trial.score.count(numbers)


def _check_clones(unit: accel.Unit) -> None:
    name, held = type(unit).__name__, _contents(unit, "output", *_HELD)
    away = unit.clone("numpy")
    for twin in (away, away.clone(unit.device), unit.clone()):
        _expect_contents(f"a clone of {name} on {twin.device.spec} differs from it", twin, held)
    for _, array in arrays_at(twin, "output", *_HELD):
        array[...] = values.poison(array.shape, array.dtype)
    _expect_contents(f"a clone of {name} shares its storage", unit, held)


def _grow_batch(unit: accel.Unit) -> bool:
    """Gives every input one more sample, and says whether the unit has a batch at all."""
    ports = unit.ports()
    patterns = {n: p.shape.split() for n, p in ports.items() if isinstance(p.shape, str)}
    batched = {name for name, tokens in patterns.items() if tokens[:1] == ["B"]}
    if not batched and all(port.role in ("input", "output") for port in ports.values()):
        batched = {name for name, tokens in patterns.items() if tokens[:1] == ["..."]}
    arrays = [(n, a) for n, a in arrays_at(unit, "input") if n.partition("[")[0] in batched]
    if not arrays or any(ports[name].kept for name in batched):
        return False
    if any(a.ndim < len(patterns[n.partition("[")[0]]) or not len(a) for n, a in arrays):
        return False

    def grown(array: accel.Array) -> Host:
        return np.concatenate([array.numpy()[::-1], array.numpy()[:1]])

    for name in batched:
        if ports[name].role == "input" and (held := getattr(unit, name)) is not None:
            setattr(unit, name, list(map(grown, held)) if ports[name].many else grown(held))
    try:
        unit.clone("numpy")
    except accel.ShapeError as error:  # another port's shape is a function of the batch
        if isinstance(error, accel.BoundsError):
            raise
        return False
    return True


def verify(trial: Trial, unit: accel.Unit, thorough: bool = True) -> None:
    """Checks an initialised unit, and uses it up."""
    keywords = _keywords(unit)
    with trial.example(lambda: _script(type(unit), keywords, trial.device)):
        if thorough and hasattr(unit, "backward"):
            gradients.check_gradients(unit, np.random.default_rng(0), trial.score)
        stateful = bool(unit.state_dict().keys() - unit.parameters().keys())
        for run in range(3 if stateful and thorough else 1):
            _check_run(trial, unit, python=thorough and not run)
        if thorough:
            _check_clones(unit)
            if _grow_batch(unit):
                _check_run(trial, unit, python=False)


def check_class(trial: Trial, cls: type[accel.Unit], examples: int, forms: int) -> None:
    refusals: list[Exception] = []
    checked = 0

    def test(form: int, data: st.DataObject) -> None:
        nonlocal checked
        draw = Draw(trial, data, form)
        keywords: dict[str, Any] = {}
        try:
            keywords = drawing.keywords_for(cls, draw)
            with trial.example(lambda: _script(cls, keywords, trial.device)):
                unit = drawing.construct(cls, keywords, draw, trial.device)
        except (accel.UsageError, ConformanceError) as error:
            cause = error.__cause__ if isinstance(error, ConformanceError) else error
            if not isinstance(cause, accel.UsageError) or isinstance(cause, accel.BoundsError):
                raise
            refusals.append(cause)
            _tidy(draw)
            hypothesis.reject()
        verify(trial, unit)
        checked += 1
        _tidy(draw)

    for form in range(forms):
        try:
            trial.explore(st.data(), functools.partial(test, form), max(examples // forms, 2))
        except hypothesis.errors.Unsatisfiable:
            continue  # the unit refuses this combination of settings
    if not checked:
        raise ConformanceError(
            f"{cls.__name__} refused every example that was drawn, last with: {refusals[-1]}\n"
            "Give it a classmethod `example(cls, draw)` that returns keywords which fit."
        )


def _tidy(draw: Draw) -> None:
    for folder in draw.folders:
        shutil.rmtree(folder, ignore_errors=True)


def _check_instance(trial: Trial, unit: object) -> None:
    if not isinstance(unit, accel.Unit) or isinstance(unit, accel.Workflow):
        raise accel.ArgumentError(
            "check_unit takes a unit class, a unit or a hypothesis strategy of units, "
            f"not {unit!r}" + ": check each of its units" * isinstance(unit, accel.Workflow)
        )
    verify(trial, unit.clone(trial.device))


def check_unit(
    unit: type[accel.Unit] | accel.Unit | st.SearchStrategy[accel.Unit],
    device: accel.Device | str | None = None,
    *,
    examples: int = 12,
    forms: int = 3,
    seed: int = 0,
) -> None:
    """Checks a unit class, one unit, or the units of a hypothesis strategy, on `device`.

    A class gives about `examples` units in `forms` combinations of dtype, layout and settings,
    each of which may cost a build. A unit that is passed in is left as it was. A failure is an
    `AssertionError` with a script that shows it.
    """
    __tracebackhide__ = True
    if examples < 1 or forms < 1:
        raise accel.UsageError("`examples` and `forms` must be at least 1")
    trial = Trial(accel.device(device), getattr(unit, "__name__", type(unit).__name__), seed=seed)
    if isinstance(unit, type) and issubclass(unit, accel.Unit):
        check_class(trial, unit, examples, forms)
    elif isinstance(unit, st.SearchStrategy):
        trial.explore(unit, lambda drawn: _check_instance(trial, drawn), examples)
    else:
        _check_instance(trial, unit)
    trial.score.insist(trial.name)
