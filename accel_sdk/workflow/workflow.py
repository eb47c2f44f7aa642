"""Units that are planned and run as one."""

import collections
import contextlib
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from accel_sdk.errors import ArgumentError, DTypeError, StateError, UsageError
from accel_sdk.passes.pipeline import checked, verifying
from accel_sdk.protocols import Launch
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare import base
from accel_sdk.unit.declare.base import BaseUnit, initialised, linked, members, state_of, walk
from accel_sdk.unit.execute.plan import Plan, Planner
from accel_sdk.unit.execute.runner import Controlled
from accel_sdk.unit.unit import Unit, define, runner_of
from accel_sdk.workflow import explain
from accel_sdk.workflow.dataflow import Dataflow, base_array
from accel_sdk.workflow.flat import Flat
from accel_sdk.workflow.linkers import Replay
from accel_sdk.workflow.modes import Mode, is_standard, linker_class
from accel_sdk.workflow.profiling import Profile


@define
class Workflow(Unit):
    """Runs several units as one, so that it can fuse their kernels and share their memory.

    - `units`: the units, in the order in which they run. A workflow is a unit too, so they nest.
    - `outputs`: the arrays that you want to read after a run. By default, those are the outputs
      that no other unit takes. Any other output may be optimised away.
    - `mode`: a `Mode` or the name of one, such as "debug" or "profile". The default is
      `$ACCEL_MODE`, or else "fast_run". Only the outermost workflow's mode counts.
    """

    units: Sequence[Unit] = ()
    outputs: Sequence[Array] | None = None
    mode: Mode | str | None = None
    __accel_kind__ = "workflow"

    def __init__(
        self,
        units: Iterable[Unit],
        *,
        outputs: Iterable[Array] | None = None,
        mode: Mode | str | None = None,
        **fields: Any,
    ) -> None:
        listed = None if outputs is None else _all_of(Array, outputs, "outputs")
        if mode is not None:
            Mode.named(mode).passes()
        self.__attrs_init__(  # type: ignore[attr-defined]
            units=_all_of(Unit, units, "units"), outputs=listed, mode=mode, **fields
        )
        for unit, count in collections.Counter(walk(self)).items():
            if count > 1:
                raise UsageError(
                    f"{unit.name} is listed {count} times: clone it, or repeat the run"
                )
        self._name_units()
        if listed:
            ports = {id(base_array(a)) for unit in walk(self) for *_, a in linked(unit)}
            for array in listed:
                if id(base_array(array)) not in ports:
                    raise UsageError(
                        f"`outputs` lists an array that is at no port of these units: {array!r}"
                    )

    @property
    def launches(self) -> int:
        """How many steps a run queues, after fusion and the other passes."""
        return sum(len(plan.tasks) for plan in self._planned("count its launches")[1])

    @property
    def nbytes(self) -> int:
        """The bytes of all the buffers that a run works on, those of its inputs too."""
        return sum(buffer.nbytes for buffer in explain.buffers(self._planned("add up memory")[1]))

    @property
    def flat_parameters(self) -> Array:
        """All the parameters as one vector, in the order of their declaration. It is not a copy."""
        return Flat(list(walk(initialised(self)))).parameters()

    @property
    def flat_gradients(self) -> Array:
        """The gradient of each element of `flat_parameters`, or zero where there is none."""
        return Flat(list(walk(initialised(self)))).gradients()

    @property
    def profile(self) -> Profile:
        """In the mode "profile", the times of the runs so far."""
        linker = self._planned("be profiled")[0].linker
        if not isinstance(linker, Profile):
            raise StateError(f'{self.name} is not being profiled: give it mode="profile"')
        return linker

    def explain(self) -> str:
        """The launches and their units, what the passes did or would not do, and the memory."""
        planner, plans = self._planned("explain itself")
        passes = ", ".join(each.name for each in planner.passes)
        mode = planner.mode.name or f"{planner.linker.name}: {passes}"
        return explain.explain(f"{self.name} on {self.device.spec} ({mode})", plans)

    def draw(self) -> str:
        """The units and their links as Graphviz text, which a notebook shows as a picture."""
        plans = self._planned("be drawn")[1] if state_of(self).begun else []
        units = [unit for unit in walk(self) if not base.is_workflow(unit) or unit.ports()]
        return explain.draw(self.name, units, plans)

    def __getitem__(self, name: str | int) -> Unit:
        """The unit with this name or at this position. A name like "inner.dense" looks deeper."""
        if not isinstance(name, str):
            return self.units[name]
        first, _, rest = name.partition(".")
        for unit in self.units:
            if unit.name == name:
                return unit
            if unit.name == first and isinstance(unit, Workflow):
                return unit[rest]
        raise UsageError(
            f"{self.name} has no {name!r}: its units are {', '.join(u.name for u in self.units)}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {', '.join(unit.name for unit in self.units)}>"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("units", "outputs", "mode") and state_of(self).built:
            raise StateError(
                f"a workflow's `{name}` is fixed: make a new Workflow of the same units"
            )
        super().__setattr__(name, value)

    def _name_units(self) -> None:
        """Numbers the units that were given no name, where several have the same class."""
        taken: set[str] = set()
        numbers = collections.defaultdict(lambda: itertools.count(2))  # type: ignore[var-annotated]
        for unit in sorted(self.units, key=lambda unit: not state_of(unit).named):
            if unit.name in taken and state_of(unit).named:
                raise UsageError(
                    f"two units are named {unit.name!r}: rename one, since snapshots and "
                    "`state_dict` find units by name"
                )
            stem = unit.name
            while unit.name in taken:
                unit.name = f"{stem}_{next(numbers[stem])}"
                state_of(unit).named = False
            taken.add(unit.name)

    def __accel_walk__(self) -> Iterator[BaseUnit]:
        for unit in self.units:
            yield from walk(unit)
        yield self

    def __accel_members__(self) -> Iterator[tuple[str, BaseUnit]]:
        yield "", self
        for unit in self.units:
            yield from ((f"{unit.name}.{prefix}", member) for prefix, member in members(unit))

    def __accel_order__(self) -> Sequence[BaseUnit | Controlled]:
        return [*[self] * base.works_on_host(self), *self._inner_order()]

    def _inner_order(self) -> list[BaseUnit | Controlled]:
        return [item for unit in self.units for item in unit.__accel_order__()]

    def __accel_planner__(self) -> Planner:
        return _WorkflowPlanner(self, Mode.named(self.mode))

    def _planned(self, action: str) -> "tuple[_WorkflowPlanner, list[Plan]]":
        runner = runner_of(self, action)
        assert isinstance(runner.planner, _WorkflowPlanner)
        return runner.planner, [segment.plan() for segment in runner.segments]


class _WorkflowPlanner(Planner):
    """Finds what nobody will look at, and runs the mode's passes and linker."""

    def __init__(self, flow: Workflow, mode: Mode) -> None:
        self.flow, self.mode, self.units = flow, mode, list(walk(flow))
        self.passes, self.linker = mode.passes(), linker_class(mode)()
        self.links_only_launches = type(self.linker) is Replay
        self.pool: list[Storage] = []
        self._dataflow: Dataflow
        self._users: dict[Storage, set[BaseUnit]] = {}
        self._kept: set[Storage] = set()
        self._first_inputs: dict[BaseUnit, weakref.WeakSet[Storage]] = {}

    def check(self) -> None:
        self._dataflow, self._users = Dataflow(self.units), {}
        self._dataflow.check()

    def shaped(self) -> None:
        flat = Flat(self.units)
        # Where there can be no flat arrays, asking for them says why.
        with contextlib.suppress(DTypeError, StateError):
            flat.parameters()
            flat.gradients()
        self._kept = {array.layout.storage for array in flat.known_gradients().values()}

    def _find_users(self) -> None:
        """Finds the units that use each storage. Whoever reads a result counts as the workflow."""
        self._users = collections.defaultdict(set)
        for unit in self.units:
            for _, _, array in linked(unit):
                if array.placement is not None:
                    self._users[array.layout.storage].add(unit)
        results = (array.placement for array in _results(self.flow, self._dataflow))
        for storage in (*(layout.storage for layout in results if layout), *self._kept):
            self._users[storage].add(self.flow)

    def optimise(self, plan: Plan) -> Plan:
        if not self._users:
            self._find_users()
        # Host work may look at any port of its unit.
        quiet = {u for u in plan.units if not base.works_on_host(u) and not base.is_workflow(u)}
        fresh, temporaries = set(), {}
        for unit in plan.units:
            outputs = [
                a for name, p, a in linked(unit) if p.role == "output" and base.owns(unit, name)
            ]
            for array in (*outputs, *base.scratch_in_use(unit)):
                if array.placement is not None:
                    fresh.add(storage := array.layout.storage)
                    if storage.movable and self._users[storage] <= quiet:
                        temporaries[storage] = array.label
        plan = attrs.evolve(plan, fresh=frozenset(fresh), temporaries=temporaries, pool=self.pool)
        plan = attrs.evolve(plan, replaced=frozenset(self._replaced(plan.units)) - fresh)
        for each in self.passes:
            if not isinstance(new := each.rewrite(plan), Plan):
                raise ArgumentError(f"the pass {each.name} returned {new!r} instead of a Plan")
            # Nothing says what another's pass relied on, and a linker that checks must see it run.
            if self.linker.history or not is_standard(each):
                new = attrs.evolve(new, redo=None)
            noted = self.linker.history and new.tasks != plan.tasks
            plan = attrs.evolve(new, before=(each.name, plan)) if noted else new
        if self.linker.history:
            _verify(plan)
        return plan

    def _replaced(self, units: Sequence[BaseUnit]) -> Iterator[Storage]:
        for unit in units:
            now = {a.layout.storage for _, a in base.links_of(unit).inputs if a.placement}
            yield from now.difference(self._first_inputs.setdefault(unit, weakref.WeakSet(now)))

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        return self.linker.link(plan, launches)


def _verify(plan: Plan) -> None:
    """The IR of each step, and what the device's own passes make of those that are new to it."""
    with verifying():
        calls = (task.step for task in plan.tasks if isinstance(task.step, Call))
        plan.device.compile([checked(call.program, "planning") for call in calls])


def _results(flow: Workflow, dataflow: Dataflow, by_default: bool = True) -> Iterator[Array]:
    """The arrays that must stay readable."""
    by_default &= flow.outputs is None
    yield from flow.outputs or ()
    for unit in flow.units:
        if isinstance(unit, Workflow):
            yield from _results(unit, dataflow, by_default)
        elif by_default:
            made = (array for _, port, array in linked(unit) if port.role == "output")
            yield from (array for array in made if id(array) not in dataflow.consumers)


def _all_of(kind: type, items: Iterable[Any], what: str) -> tuple[Any, ...]:
    if isinstance(items, kind) or not isinstance(items, Iterable):
        raise ArgumentError(
            f"a workflow's `{what}` must be a list: put brackets round this {type(items).__name__}"
        )
    items = tuple(items)
    for item in items:
        if isinstance(item, type) and issubclass(item, kind):
            raise ArgumentError(
                f"a workflow's `{what}` hold the class {item.__name__}: "
                f"make one of it, with {item.__name__}(...)"
            )
        if not isinstance(item, kind):
            raise ArgumentError(
                f"a workflow's `{what}` must each be of type {kind.__name__}, not {item!r}"
            )
    return items
