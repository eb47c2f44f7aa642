"""Checks a unit: its steps, its reference, its state, its clones and its gradient."""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks import gradients
from accel_conformance.checks.references import Reference
from accel_conformance.inputs import unit_examples, values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.stretching import cost, search
from accel_conformance.inputs.stretching.templates import UnitTemplate
from accel_conformance.inputs.stretching.units import stretch_class, stretch_instance
from accel_conformance.inputs.unit_examples import SmallDraw, arrays_at, steps_of
from accel_conformance.inputs.values import Host
from accel_conformance.oracle import compare
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError, Score, expect, expect_same
from accel_conformance.oracle.predict import Prediction, check_step
from accel_conformance.oracle.races import check_races
from accel_conformance.oracle.steps import launches
from accel_conformance.oracle.structs import as_floats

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
    context: Context,
    unit: accel.Unit,
    python: bool = False,
    stretched: bool = False,
    stepwise: bool = True,
) -> None:
    """One run of `unit`, against the bounds of a clone's, which goes `stepwise` too."""
    name, clone = type(unit).__name__, unit.clone()
    inputs = _contents(unit, "input")
    _expect_contents(f"a clone of {name} differs from it", clone, inputs)
    reference = Reference(clone) if hasattr(clone, "reference") else None
    held = _contents(unit, *_RESULTS)
    _poison(clone, 0)
    clone.on_run()
    steps = steps_of(clone)
    prediction = Prediction(context.device, real=True).run(*steps)
    allowed = {label: prediction.read(array) for label, array in arrays_at(clone, *_RESULTS)}
    # Step by step the bounds are tighter, but it doubles the reference's work.
    expensive = stretched and not cost.of(launches(*steps)).within(search.CHEAP.budget)
    for step in steps if stepwise else ():
        check_races(step)
        if expensive:
            step()
        else:
            check_step(step, context.score, python)
    _expect_contents(f"running a clone of {name} changed the original", unit, held)

    _poison(unit, 1)
    unit.run()
    _expect_contents(f"{name} changed an input", unit, inputs)
    for label, contents in _contents(unit, *_RESULTS).items():
        got = as_floats(contents)
        expect(got.shape == allowed[label].shape, f"{name}.{label} differs in shape from a clone's")
        expected = allowed[label]["low"]
        unwritten = iv.is_exact(allowed[label]) & iv.same(expected, values.poison((), got.dtype))
        if (unwritten := unwritten & ~iv.same(expected, got)).any():
            element = compare.element(label, compare.first(unwritten))
            raise ConformanceError(f"{name} never writes {element}")
        Score().compare(f"{name}, after a whole run", label, got, allowed[label])
    if reference is not None and not (stretched and reference.out_of_range):
        reference.check(unit, allowed)
        for numbers in allowed.values():
            context.score.count(numbers)


def _check_clones(unit: accel.Unit) -> None:
    name, held = type(unit).__name__, _contents(unit, "output", *_HELD)
    away = unit.clone("numpy")
    for clone in (away, away.clone(unit.device), unit.clone()):
        _expect_contents(f"a clone of {name} on {clone.device.spec} differs from it", clone, held)
    for _, array in arrays_at(clone, "output", *_HELD):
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


def verify(context: Context, unit: accel.Unit) -> None:
    """Checks an initialised unit, and uses it up."""
    with _example(context, unit):
        gradients.check_gradients(context, unit)
        stateful = bool(unit.state_dict().keys() - unit.parameters().keys())
        for run in range(3 if stateful else 1):
            _check_run(context, unit, python=not run)
        _check_clones(unit)
        if _grow_batch(unit):
            _check_run(context, unit)


def _verify_stretched(context: Context, unit: accel.Unit, quick: bool = False) -> None:
    """One run. What does not depend on size has been checked on small units."""
    with _example(context, unit):
        if gradients.has_own_backward(unit) and not quick:
            gradients.check_gradients(context, unit)
        _check_run(context, unit, stretched=True, stepwise=not quick)


def _example(context: Context, unit: accel.Unit) -> contextlib.AbstractContextManager[None]:
    if not hasattr(unit, "reference"):
        context.notes["reference"] = "checked against itself only, as it has no `reference`"
    keywords = UnitTemplate(unit).keywords()
    return context.example(lambda: unit_examples.script(type(unit), keywords, context.device))


def check_class(
    context: Context, cls: type[accel.Unit], examples: int, forms: int, quick: bool = False
) -> list[int]:
    """Checks small units of the class, and returns the forms in which it accepts some."""
    refusals: list[Exception] = []
    accepted: set[int] = set()

    def test(form: int, data: st.DataObject) -> None:
        draw = SmallDraw(context, data, form)
        keywords: dict[str, Any] = {}
        try:
            keywords = unit_examples.keywords_for(cls, draw)
            with context.example(lambda: unit_examples.script(cls, keywords, context.device)):
                unit = unit_examples.construct(cls, keywords, draw, context.device)
        except (accel.UsageError, ConformanceError) as error:
            cause = error.__cause__ if isinstance(error, ConformanceError) else error
            if not isinstance(cause, accel.UsageError) or isinstance(cause, accel.BoundsError):
                raise
            refusals.append(cause)
            draw.tidy()
            hypothesis.reject()
        if quick and not accepted:  # hypothesis starts with every size at its least
            with _example(context, unit):
                _check_run(context, unit)
        else:
            verify(context, unit)
        accepted.add(form)
        draw.tidy()

    for form in range(forms):
        try:
            context.explore(st.data(), functools.partial(test, form), max(examples // forms, 2))
        except hypothesis.errors.Unsatisfiable:
            continue  # the unit refuses this combination of settings
    if not accepted:
        raise ConformanceError(
            f"{cls.__name__} refused every random example, the last with: {refusals[-1]}\n"
            "Give it a classmethod `example(cls, draw)` that returns keywords which fit."
        )
    return sorted(accepted)


def check_real_sizes(
    context: Context, cls: type[accel.Unit], forms: Sequence[int], quick: bool = False
) -> None:
    """The first form at every size, or `quick` at the largest, and the others at a cheap one."""
    for form in forms:
        first = search.BRIEF if quick else search.THOROUGH
        check = functools.partial(_verify_stretched, quick=quick)
        stretch_class(context, cls, form, check, first if form == forms[0] else search.CHEAP)


def _cloned(context: Context, unit: object) -> accel.Unit:
    if not isinstance(unit, accel.Unit) or isinstance(unit, accel.Workflow):
        raise accel.ArgumentError(
            "check_unit takes a unit class, a unit or a hypothesis strategy of units, "
            f"not {unit!r}" + ": check each of its units" * isinstance(unit, accel.Workflow)
        )
    clone = unit.clone(context.device)
    for label, array in arrays_at(clone, "input"):
        try:
            array.numpy()
        except accel.StateError:  # the unit's workflow has optimised it away
            within = clone.valid_range(label.partition("[")[0])
            array[...] = values.filled("normal", array.shape, array.dtype, context.rng(), within)
    return clone


def _check_strategy(
    context: Context, units: st.SearchStrategy[accel.Unit], examples: int
) -> list[accel.Unit]:
    """Returns the largest that it drew of each class."""
    largest: dict[type, tuple[int, accel.Unit]] = {}

    def test(drawn: accel.Unit) -> None:
        verify(context, clone := _cloned(context, drawn))
        size = sum(array.size for _, array in arrays_at(clone, *_HELD))
        if size > largest.get(type(drawn), (-1,))[0]:
            largest[type(drawn)] = size, drawn

    context.explore(units, test, examples)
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
    """Checks that a unit is right on a device, with no tolerance for you to pick.

    Its results must agree with its kernels' code and with its `reference`, as far as rounding
    allows. It must write every output and no input, its clones must be equal and independent, and
    its gradient must agree with finite differences.

    - `unit`: a unit class, for which examples are made up; one unit, which is left as it was; or a
      hypothesis strategy of units.
    - `device`: where to run it, by default the default device.
    - `examples`: about how many units to draw from a class or a strategy.
    - `forms`: for a class, how many combinations of dtype, memory layout and settings to spread
      them over. Each may need compiling.
    - `seed`: another one draws other examples.
    - `stretch`: whether to try each dimension at larger sizes too, such as past 256 and 1,024.

    A failure raises `ConformanceError`, an `AssertionError` that ends in a script to show it again.
    If something could not be checked, as for a unit with no `reference`, standard error says so.
    """
    __tracebackhide__ = True
    if examples < 1 or forms < 1:
        raise accel.UsageError("`examples` and `forms` must be at least 1")
    name, instances = getattr(unit, "__name__", type(unit).__name__), []
    context = Context(accel.device(device), name, seed=seed)
    if isinstance(unit, type) and issubclass(unit, accel.Unit):
        accepted = check_class(context, unit, examples, forms)
        check_real_sizes(context, unit, accepted if stretch else ())
    elif isinstance(unit, st.SearchStrategy):
        instances = _check_strategy(context, unit, examples)
        name = ", ".join(type(each).__name__ for each in instances)
    else:
        verify(context, _cloned(context, unit))
        instances = [unit]
    for instance in instances if stretch else ():
        stretch_instance(context, _cloned(context, instance), _verify_stretched)
    context.score.require_decided(context.name)
    for note in context.notes.values():
        print(f"{name}: {note}", file=sys.stderr)
