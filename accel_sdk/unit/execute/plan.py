"""A plan: the steps of some units for one set of shapes, as passes and linkers see it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from accel_sdk.frontend.identity import same
from accel_sdk.protocols import Launch
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import Step, replay
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import path_of

if TYPE_CHECKING:
    from accel_sdk.unit.unit import Unit


@attrs.frozen(eq=False)
class Task:
    """One launch of a plan, and the units that it works for.

    `sources` says where its arguments come from: each is the position of a step as the units gave
    it, and the prefix that that step's arguments have here. A new scalar or input is passed on by
    that route, with no replanning. Sources with one prefix have to go on agreeing. A task that a
    pass makes up without sources is planned anew.
    """

    step: Step
    units: tuple[Unit, ...]
    sources: tuple[tuple[int, str], ...] = ()

    def __str__(self) -> str:
        return f"{self.step.name} ({', '.join(path_of(unit) for unit in self.units)})"


@attrs.define
class Draft:
    """The arguments of each of a plan's tasks, as its passes are done again for other sizes."""

    arguments: list[Mapping[str, Any]]
    notes: tuple[tuple[str, str], ...]


Redo: TypeAlias = Callable[[Draft], bool]
"""Does to a draft what a pass did to the plan, or gives False if that would not be right."""


def is_same(a: Any, b: Any) -> bool:
    """Whether two values of one argument are."""
    return bool(a.placement == b.placement) if isinstance(a, Array) else same(a, b)


@attrs.frozen(eq=False)
class Plan:
    """A pass is a function from one of these to another."""

    device: Device
    units: tuple[Unit, ...]
    tasks: tuple[Task, ...]
    fresh: frozenset[Storage] = frozenset()
    """The storage that every run fills anew: that of outputs and scratch."""
    temporaries: Mapping[Storage, str] = attrs.Factory(dict)
    """The part of it that nobody looks at after a run, and so passes may do without, by name."""
    pool: list[Storage] = attrs.Factory(list)
    """Memory for temporaries, which all the plans of a workflow share."""
    hidden: Mapping[Storage, str] = attrs.Factory(dict)
    """Those temporaries that a run leaves unfilled."""
    pinned: frozenset[tuple[int, str]] = frozenset()
    """The arguments, by step and name, whose values a pass has relied on."""
    notes: tuple[tuple[str, str], ...] = ()
    """What passes have to say for `explain`, each under a heading."""
    before: tuple[str, Plan] | None = None
    """The pass that made this plan, and what it was given, if the linker asked for that."""
    redo: tuple[Redo, ...] | None = attrs.field(default=(), kw_only=True, repr=False)
    """The SDK's own: one for each pass so far, or None if a new size has to be planned anew."""
    replaced: frozenset[Storage] = attrs.field(default=frozenset(), kw_only=True)
    """Inputs that are new since the first plan. To rely on one may mean planning at every run."""

    @contextlib.contextmanager
    def revealed(self) -> Iterator[None]:
        """Lets a linker read the hidden temporaries, so that it can run an earlier plan."""
        reasons = {storage: (storage.unreadable, storage.stale) for storage in self.hidden}
        try:
            for storage in reasons:
                storage.unreadable = storage.stale = ""
            yield
        finally:
            for storage, reason in reasons.items():
                storage.unreadable, storage.stale = reason


class Planner:
    """Runs the steps as they were given. A workflow has a cleverer one."""

    links_only_launches = True
    """Whether `link` would do the same for a plan that differs only in its steps' scalars."""

    def optimise(self, plan: Plan) -> Plan:
        return plan

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        return replay(plan.device, launches)

    def shaped(self) -> None:
        """Every unit has its shapes, and none has given its steps yet."""

    def check(self) -> None:
        """A unit has been linked to other arrays."""
