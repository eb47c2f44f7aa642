"""Plans a workflow: finds what nobody will look at, and runs the mode's passes and linker."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Sequence

import attrs

from accel_sdk.errors import ArgumentError, DTypeError, StateError
from accel_sdk.passes.pipeline import checked, verifying
from accel_sdk.protocols import Launch
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare import base
from accel_sdk.unit.declare.base import BaseUnit, is_workflow, linked, owns, works_on_host
from accel_sdk.unit.execute.plan import Plan, Planner
from accel_sdk.workflow.dataflow import Dataflow
from accel_sdk.workflow.flat import Flat
from accel_sdk.workflow.modes import Mode, linker_class


class WorkflowPlanner(Planner):
    def __init__(
        self, flow: BaseUnit, mode: Mode, results: Callable[[Dataflow], Iterable[Array]]
    ) -> None:
        self.flow, self.mode, self.units = flow, mode, list(base.walk(flow))
        self.passes, self.linker = mode.passes(), linker_class(mode)()
        self.pool: list[Storage] = []
        self._results = results  # the arrays that must stay readable
        self._dataflow: Dataflow
        self._users: dict[Storage, set[BaseUnit]] = {}
        self._kept: set[Storage] = set()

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
        results = (array.placement for array in self._results(self._dataflow))
        for storage in (*(layout.storage for layout in results if layout), *self._kept):
            self._users[storage].add(self.flow)

    def optimise(self, plan: Plan) -> Plan:
        if not self._users:
            self._find_users()
        # Host work may look at any port of its unit.
        quiet = {u for u in plan.units if not works_on_host(u) and not is_workflow(u)}
        fresh, temporaries = set(), {}
        for unit in plan.units:
            outputs = [a for name, p, a in linked(unit) if p.role == "output" and owns(unit, name)]
            for array in (*outputs, *base.scratch_in_use(unit)):
                if array.placement is not None:
                    fresh.add(storage := array.layout.storage)
                    if storage.movable and self._users[storage] <= quiet:
                        temporaries[storage] = array.label
        plan = attrs.evolve(plan, fresh=frozenset(fresh), temporaries=temporaries, pool=self.pool)
        for each in self.passes:
            if not isinstance(new := each.rewrite(plan), Plan):
                raise ArgumentError(f"the pass {each.name} returned {new!r} instead of a Plan")
            noted = self.linker.history and new.tasks != plan.tasks
            plan = attrs.evolve(new, before=(each.name, plan)) if noted else new
        if self.linker.history:
            _verify(plan)
        return plan

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        return self.linker.link(plan, launches)


def _verify(plan: Plan) -> None:
    """The IR of each step, and what the device's own passes make of those that are new to it."""
    with verifying():
        calls = (task.step for task in plan.tasks if isinstance(task.step, Call))
        plan.device.compile([checked(call.program, "planning") for call in calls])
