"""Checks a unit: its steps, its reference, its state, its clones and its gradient."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance import drawing, gradients, values
from accel_conformance import intervals as iv
from accel_conformance.drawing import SmallDraw, arrays_at
from accel_conformance.races import check_races
from accel_conformance.references import Reference
from accel_conformance.shadow import Shadow, check_step, launches
from accel_conformance.stretching import cost, ladder
from accel_conformance.stretching.specimen import Specimen
from accel_conformance.stretching.units import stretch_class, stretch_instance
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


def _poison(unit: accel.Unit, which: int) -> None:
    for _, array in arrays_at(unit, "output"):
        array[...] = values.poison(array.shape, array.dtype, which)


def _check_run(
    trial: Trial,
    unit: accel.Unit,
    python: bool = False,
    stretched: bool = False,
    stepwise: bool = True,
) -> None:
    """One run of `unit`, against the radii of a clone's, which goes `stepwise` too."""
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
    # Step by step the radii are tighter, but it doubles the reference's work.
    dear = stretched and not cost.of(x for s in steps for x in launches(s)).within(
        ladder.CHEAP.budget
    )
    for step in steps if stepwise else ():
        check_races(step)
        if dear:
            step()
        else:
            check_step(step, score=trial.score, python=python)
    _expect_contents(f"running a clone of {name} changed the original", unit, held)

    _poison(unit, 1)
    unit.run()
    _expect_contents(f"{name} changed an input", unit, inputs)
    for label, got in _contents(unit, *_RESULTS).items():
        expect(got.shape == allowed[label].shape, f"{name}.{label} differs in shape from a clone's")
        expected = allowed[label]["low"]
        unwritten = iv.is_exact(allowed[label]) & iv.same(expected, values.poison((), got.dtype))
        if (unwritten := unwritten & ~iv.same(expected, got)).any():
            raise ConformanceError(f"{name} never writes {element(label, first(unwritten))}")
        Score().compare(f"{name}, run whole", label, got, allowed[label])
    if reference is not None and not (stretched and reference.out_of_range):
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


def verify(trial: Trial, unit: accel.Unit) -> None:
    """Checks an initialised unit, and uses it up."""
    with _example(trial, unit):
        if hasattr(unit, "backward"):
            gradients.check_gradients(unit, np.random.default_rng(0), trial.score)
        stateful = bool(unit.state_dict().keys() - unit.parameters().keys())
        for run in range(3 if stateful else 1):
            _check_run(trial, unit, python=not run)
        _check_clones(unit)
        if _grow_batch(unit):
            _check_run(trial, unit)


def _verify_stretched(trial: Trial, unit: accel.Unit, briefly: bool = False) -> None:
    """One run. What does not depend on size has been checked on small units."""
    with _example(trial, unit):
        if hasattr(unit, "backward") and not briefly:
            gradients.check_gradients(unit, np.random.default_rng(0), trial.score)
        _check_run(trial, unit, stretched=True, stepwise=not briefly)


def _example(trial: Trial, unit: accel.Unit) -> contextlib.AbstractContextManager[None]:
    if not hasattr(unit, "reference"):
        trial.notes["reference"] = "checked against itself only, as it has no `reference`"
    keywords = Specimen(unit).keywords()
    return trial.example(lambda: drawing.script(type(unit), keywords, trial.device))


def check_class(
    trial: Trial, cls: type[accel.Unit], examples: int, forms: int, briefly: bool = False
) -> list[int]:
    """Checks small units of the class, and returns the forms in which it accepts some."""
    refusals: list[Exception] = []
    accepted: set[int] = set()

    def test(form: int, data: st.DataObject) -> None:
        draw = SmallDraw(trial, data, form)
        keywords: dict[str, Any] = {}
        try:
            keywords = drawing.keywords_for(cls, draw)
            with trial.example(lambda: drawing.script(cls, keywords, trial.device)):
                unit = drawing.construct(cls, keywords, draw, trial.device)
        except (accel.UsageError, ConformanceError) as error:
            cause = error.__cause__ if isinstance(error, ConformanceError) else error
            if not isinstance(cause, accel.UsageError) or isinstance(cause, accel.BoundsError):
                raise
            refusals.append(cause)
            draw.tidy()
            hypothesis.reject()
        if briefly and not accepted:  # hypothesis starts with every size at its least
            with _example(trial, unit):
                _check_run(trial, unit)
        else:
            verify(trial, unit)
        accepted.add(form)
        draw.tidy()

    for form in range(forms):
        try:
            trial.explore(st.data(), functools.partial(test, form), max(examples // forms, 2))
        except hypothesis.errors.Unsatisfiable:
            continue  # the unit refuses this combination of settings
    if not accepted:
        raise ConformanceError(
            f"{cls.__name__} refused every example that was drawn, last with: {refusals[-1]}\n"
            "Give it a classmethod `example(cls, draw)` that returns keywords which fit."
        )
    return sorted(accepted)


def check_real_sizes(
    trial: Trial, cls: type[accel.Unit], forms: Sequence[int], briefly: bool = False
) -> None:
    """The first form at every size, or `briefly` at the largest, and the others at a cheap one."""
    for form in forms:
        first = ladder.BRIEF if briefly else ladder.THOROUGH
        check = functools.partial(_verify_stretched, briefly=briefly)
        stretch_class(trial, cls, form, check, first if form == forms[0] else ladder.CHEAP)


def _cloned(trial: Trial, unit: object) -> accel.Unit:
    if not isinstance(unit, accel.Unit) or isinstance(unit, accel.Workflow):
        raise accel.ArgumentError(
            "check_unit takes a unit class, a unit or a hypothesis strategy of units, "
            f"not {unit!r}" + ": check each of its units" * isinstance(unit, accel.Workflow)
        )
    twin = unit.clone(trial.device)
    for label, array in arrays_at(twin, "input"):
        try:
            array.numpy()
        except accel.StateError:  # the unit's workflow has optimised it away
            within = twin.valid_range(label.partition("[")[0])
            array[...] = values.filled("normal", array.shape, array.dtype, trial.rng(), within)
    return twin


def _check_strategy(
    trial: Trial, units: st.SearchStrategy[accel.Unit], examples: int
) -> list[accel.Unit]:
    """Returns the largest that it drew of each class."""
    largest: dict[type, tuple[int, accel.Unit]] = {}

    def test(drawn: accel.Unit) -> None:
        verify(trial, twin := _cloned(trial, drawn))
        size = sum(array.size for _, array in arrays_at(twin, *_HELD))
        if size > largest.get(type(drawn), (-1,))[0]:
            largest[type(drawn)] = size, drawn

    trial.explore(units, test, examples)
    return [unit for _, unit in largest.values()]


def check_unit(
    unit: type[accel.Unit] | accel.Unit | st.SearchStrategy[accel.Unit],
    device: accel.Device | str | None = None,
    *,
    examples: int = 12,
    forms: int = 3,
    seed: int = 0,
    stretch: bool = True,
) -> None:
    """Checks a unit class, one unit, or the units of a hypothesis strategy, on `device`.

    A class gives about `examples` units in `forms` combinations of dtype, layout and settings,
    each of which may cost a build. With `stretch`, each dimension then goes in turn to real sizes.
    A unit that is passed in is left as it was. A failure is an `AssertionError` with a script that
    shows it. What a pass does not show is printed to standard error.
    """
    __tracebackhide__ = True
    if examples < 1 or forms < 1:
        raise accel.UsageError("`examples` and `forms` must be at least 1")
    trial = Trial(accel.device(device), getattr(unit, "__name__", type(unit).__name__), seed=seed)
    name, instances = trial.name, []
    if isinstance(unit, type) and issubclass(unit, accel.Unit):
        accepted = check_class(trial, unit, examples, forms)
        check_real_sizes(trial, unit, accepted if stretch else ())
    elif isinstance(unit, st.SearchStrategy):
        instances = _check_strategy(trial, unit, examples)
        name = ", ".join(type(each).__name__ for each in instances)
    else:
        verify(trial, _cloned(trial, unit))
        instances = [unit]
    for instance in instances if stretch else ():
        stretch_instance(trial, _cloned(trial, instance), _verify_stretched)
    trial.score.insist(trial.name)
    for note in trial.notes.values():
        print(f"{name}: {note}", file=sys.stderr)
