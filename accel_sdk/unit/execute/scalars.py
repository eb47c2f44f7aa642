"""Takes new values of numeric settings straight to a plan's launches.

The units give their steps once with `Symbol`s for those settings. From then on the trace gives
the steps' scalars, for as long as its conditions hold, and no unit is asked again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from accel_sdk.errors import Error
from accel_sdk.frontend import straight_line
from accel_sdk.frontend.identity import same
from accel_sdk.ir.analysis.tracing import Symbol, Trace
from accel_sdk.runtime.launch.call import Call, TracedCall
from accel_sdk.runtime.launch.step import Step
from accel_sdk.unit.declare.base import BaseUnit, state_of, works_on_host
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.plan import Plan, is_same
from accel_sdk.unit.execute.records import Record

Updates: TypeAlias = Mapping[int, Callable[[Sequence[Any]], None]]  # by the position of the task
_Symbols: TypeAlias = dict[str, Symbol]  # by the name of the setting or the argument


class _Target(NamedTuple):
    """A call, and which of the trace's results its arguments are. Some are only to be checked."""

    call: Call
    arguments: dict[str, Any]
    results: list[tuple[str, int]]
    update: Callable[[Sequence[Any]], None] | None


class TracedScalars:
    def __init__(self, plan: Plan, records: Sequence[Record], updates: Updates) -> None:
        self._settings = [(vars(u), name) for u in plan.units for name in state_of(u).varying]
        self._trace = trace = Trace([values[name] for values, name in self._settings])
        self._results: list[Symbol] = []
        self._targets: list[_Target] = []
        inputs, symbols = iter(trace.inputs), list[_Symbols]()
        for unit, record in zip(plan.units, records, strict=True):
            settings = {name: next(inputs) for name in state_of(unit).varying}
            symbols += _symbols(unit, record, settings, trace)
        steps: list[Any] = [step for record in records for step in record.steps]
        for n, (step, own) in enumerate(zip(steps, symbols, strict=True)):
            _pin({name: each for name, each in own.items() if (n, name) in plan.pinned})
            if own and (step.variant.asserts_scalars or step.proof.check_scalars):
                self._add(step, own, None)
        for at, task in enumerate(plan.tasks):
            own = {prefix + k: v for n, prefix in task.sources for k, v in symbols[n].items()}
            for n, prefix in task.sources if own else ():
                for name, value in (steps[n].arguments | symbols[n]).items():
                    if (shared := own.get(prefix + name, value)) is not value:
                        trace.decide("{}({}, {})", True, same, shared, value)
            if own and at in updates:
                self._add(task.step, own, updates[at])
            else:
                _pin(own)
        translations = {s.variant.translation for s, own in zip(steps, symbols, strict=True) if own}
        for translation in translations:
            trace.decide("{}()", True, straight_line.compile_current(translation))
        self._function = trace.function(self._results) or (lambda *_: [])

    def _add(self, call: Any, symbols: _Symbols, update: Any) -> None:
        results = [(name, n) for n, name in enumerate(symbols, len(self._results))]
        for symbol in symbols.values():
            self._trace.decide("type({}) is {}", True, symbol, type(symbol.value))
            self._results.append(symbol)
        self._targets.append(_Target(call, dict(call.arguments), results, update))

    def _evaluate(self) -> list[Any] | None:
        try:
            return self._function(*[values[name] for values, name in self._settings])
        except ArithmeticError:
            return None

    def holds(self) -> bool:
        return self._evaluate() is not None

    def apply(self) -> bool:
        """Gives the launches their scalars. False if the units have to be asked after all."""
        if (found := self._evaluate()) is None:
            return False
        try:
            for call, arguments, results, update in self._targets:
                for name, n in results:
                    arguments[name] = found[n]
                values, proof = call.variant.evaluate(arguments)
                if not call.can_take(values, proof):
                    return False
                if update:
                    update(call.variant.free_values(values))
        except Error:
            return False
        return True


class _Hidden:
    """Stands for an attribute that is no setting: it may follow from one, in ways unseen."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __repr__ = __getattribute__ = _refuse


@contextlib.contextmanager
def _given(unit: BaseUnit, settings: _Symbols, trace: Trace) -> Iterator[None]:
    """Raises if the unit needs more than its settings and ports, or changes any attribute."""
    declared, state, values, real = fields(type(unit)), state_of(unit), vars(unit), {**vars(unit)}
    others = real.keys() - {"name", "__accel_state__", *declared.settings, *declared.ports}
    if works_on_host(unit) and others.difference(declared.counters):
        raise TypeError  # it may have threads, which must not see stand-ins
    for name in others:  # as no stand-in can tell that it was compared with None
        trace.decide("({}.get({}) is None) is {}", True, values, name, real[name] is None)
    given = real | {name: _Hidden() for name in others if real[name] is not None} | settings
    used, state.scratch_used = state.scratch_used, 0
    try:
        values.update(given)
        yield
        if values.keys() != given.keys() or any(values[k] is not v for k, v in given.items()):
            raise TypeError
    finally:
        values.update(real)
        for name in values.keys() - real:
            del values[name]
        state.scratch_used = used


def _symbols(unit: BaseUnit, record: Record, settings: _Symbols, trace: Trace) -> list[_Symbols]:
    """Those among each step's arguments. A unit that cannot be traced has its settings pinned."""
    if settings:
        # Its code may do anything with a symbol, and has already worked with the real values.
        with contextlib.suppress(Exception), _given(unit, settings, trace):
            allocation.resolve(unit, unit.device)
            given: Any = unit.steps()
            traced = (
                [given] if type(given) is TracedCall or isinstance(given, Step) else list(given)
            )
            if all(_is_like(*pair) for pair in zip(traced, record.steps, strict=True)):
                return [step.symbols if type(step) is TracedCall else {} for step in traced]
    _pin(settings)
    return [{} for _ in record.steps]


def _is_like(traced: Any, step: Any) -> bool:
    traced = traced.call if type(traced) is TracedCall else traced
    values = zip(traced.arguments.values(), step.arguments.values(), strict=True)
    return traced.form == step.form and all(is_same(a, b) for a, b in values)


def _pin(symbols: _Symbols) -> None:
    for symbol in symbols.values():
        symbol.pinned()
