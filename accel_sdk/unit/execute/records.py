"""What a unit gave for one plan, and what that depended on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from accel_sdk.errors import ArgumentError, Error, PlacementError, UsageError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import BaseUnit, Clock, links_of, scratch_in_use, state_of
from accel_sdk.unit.execute import allocation


def fingerprint(unit: BaseUnit) -> tuple[Hashable, ...]:
    """All that a unit's steps depend on. Only the first part follows its varying settings."""
    state = state_of(unit)
    layouts = [array.placement for array in links_of(unit).given]
    return state.version, state.structure, *state.resized.items(), *layouts


def set_unreadable(storage: Storage, unreadable: str) -> None:
    """Other plans of the same units may need the opposite, and look when the clock ticks."""
    if storage.unreadable != unreadable:
        storage.unreadable = unreadable
        Clock.tick()


class Record(NamedTuple):
    fingerprint: Any
    layouts: list[tuple[Array, Layout | None]]  # of the arrays that it makes
    steps: list[Step]
    reads: set[Storage]
    writes: set[Storage]
    fills: set[Storage]  # those that a run leaves no old values in

    @classmethod
    def of(cls, unit: BaseUnit, device: Device) -> Record:
        links, state = links_of(unit), state_of(unit)
        state.scratch_used = 0
        for array in (*links.made, *state.scratch):
            if (layout := array.placement) is not None and layout.storage.unreadable:
                set_unreadable(layout.storage, "")
        steps = [_in_scratch(unit, step) for step in steps_of(unit)]
        writes = _checked_writes(unit, steps, device)
        reads = {layout.storage for step in steps for layout in step.reads}
        fills = {array.layout.storage for array in scratch_in_use(unit)}
        for array, owned in links.outputs:
            if (layout := array.placement) and (owned or layout.nbytes == layout.storage.nbytes):
                fills.add(layout.storage)
        layouts = [(array, array.placement) for array in links.made]
        return cls(fingerprint(unit), layouts, steps, reads, writes, fills)

    def restore(self) -> None:
        """Undoes what other plans have done to the unit's arrays, so that others can bind them."""
        for array, layout in self.layouts:
            allocation.place(array, layout)
            if layout is not None and layout.storage.unreadable:
                set_unreadable(layout.storage, "")


def steps_of(unit: BaseUnit) -> list[Step]:
    try:
        given: Any = unit.steps()
        if given is None:
            raise ArgumentError("steps() gave None: yield kernel.bind(...)")
        return [given] if isinstance(given, Step) else list(given)
    except Error as error:
        raise type(error)(f"{unit.name}: {error}").with_traceback(error.__traceback__) from None


def _in_scratch(unit: Any, step: Step) -> Step:
    """A kernel's temporaries become the unit's, so that plans can keep them and share them."""
    if type(step) is not Call or not step.temporaries or step.device is not unit.device:
        return step
    made = (
        each.name for each in step.variant.translation.interface.allocations if each.data is None
    )
    own = {name: step.arguments[name] for name in made if name in step.temporaries}
    return step.given({n: Array(unit.scratch(a.shape, a.dtype).layout) for n, a in own.items()})


def _checked_writes(unit: BaseUnit, steps: list[Step], device: Device) -> set[Storage]:
    written: set[Layout] = set()
    for step in steps:
        if not isinstance(step, Step):
            raise ArgumentError(f"{unit.name}.steps() gave {step!r}: yield kernel.bind(...)")
        if step.device is not device:
            raise PlacementError(f"{unit.name} is on {device.spec}, but gave {step!r}")
        for layout in step.writes:
            if layout not in written:
                _refuse_inputs(unit, step, layout)
                written.add(layout)
    return {layout.storage for layout in written}


def _refuse_inputs(unit: BaseUnit, step: Step, written: Layout) -> None:
    links = links_of(unit)
    for name, array in links.inputs:
        if array.placement and array.placement.overlaps(written):
            others = (a.placement for _, port, a in links.all if port.role != "input")
            if not any(layout and layout.overlaps(written) for layout in others):
                raise UsageError(
                    f"{unit.name}: {step.name} writes to the input `{name}`: "
                    "declare what is updated in place as state"
                )
