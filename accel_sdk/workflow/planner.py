"""Plans a workflow: finds what nobody will look at, and runs the mode's passes and linker."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from accel_sdk.errors import ArgumentError, DTypeError, StateError
from accel_sdk.protocols import Launch
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.plan import Plan, Planner
from accel_sdk.unit.unit import Unit
from accel_sdk.workflow.dataflow import Wiring
from accel_sdk.workflow.flat import Flat
from accel_sdk.workflow.modes import Mode

if TYPE_CHECKING:
    from accel_sdk.workflow.workflow import Workflow


class WorkflowPlanner(Planner):
    def __init__(self, flow: Workflow, mode: Mode) -> None:
        self.flow, self.mode, self.units = flow, mode, list(flow._tree())
        self.passes, self.linker = mode.passes(), mode._linker_class()()
        self.pool: list[Storage] = []
        self._wiring: Wiring
        self._users: dict[Storage, set[Unit]] = {}
        self._kept: set[Storage] = set()

    def check(self) -> None:
        self._wiring, self._users = Wiring(self.units), {}
        self._wiring.check()

    def shaped(self) -> None:
        flat = Flat(self.units)
        # Where there can be no flat arrays, asking for them says why.
        with contextlib.suppress(DTypeError, StateError):
            flat.parameters()
            flat.gradients()
        self._kept = {array.layout.storage for array in flat.known_gradients().values()}

    def _survey(self) -> None:
        """Finds the units that use each storage. Whoever reads a result counts as the workflow."""
        self._users = collections.defaultdict(set)
        for unit in self.units:
            for _, _, array in allocation.linked(unit):
                if array.placement is not None:
                    self._users[array.layout.storage].add(unit)
        results = (array.placement for array in self.flow._results(self._wiring))
        for storage in (*(layout.storage for layout in results if layout), *self._kept):
            self._users[storage].add(self.flow)

    def optimise(self, plan: Plan) -> Plan:
        if not self._users:
            self._survey()
        # Host work may look at any port of its unit.
        quiet = {u for u in plan.units if not u._works_on_host() and not u._is_workflow}
        fresh, temporaries = set(), {}
        for unit in plan.units:
            linked = allocation.linked(unit)
            outputs = [
                a for name, p, a in linked if p.role == "output" and allocation.owns(unit, name)
            ]
            for array in (*outputs, *unit._scratch[: unit._scratch_used]):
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
        return plan

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        return self.linker.link(plan, launches)
