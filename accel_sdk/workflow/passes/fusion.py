"""Fuses neighbouring steps, so that what one computes reaches the next in a register or a cache."""

import collections
import functools
from collections.abc import Mapping

from accel_sdk import ir
from accel_sdk.ir.analysis.effects import has_loop
from accel_sdk.passes import fusion
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Plan, Task
from accel_sdk.workflow.passes import composite, usage
from accel_sdk.workflow.passes.composite import Composite, Member, Renamed, only_loop


@functools.lru_cache(1024)
def _on_axes(kernel: Renamed, axes: tuple[ir.Range, ...]) -> tuple[ir.Parallel, fusion.Footprint]:
    """Its one loop, with `axes` outermost. Remembered, as each new size plans again."""
    loop = only_loop(kernel.body)
    assert loop is not None
    loop = fusion.on_axes(fusion.split_axes(loop, len(axes)), axes)
    return loop, fusion.Footprint((loop,))


class _Group:
    """Tasks from `start` on, and the body that does the work of them all."""

    def __init__(
        self, task: Task, start: int, lifetimes: Mapping[Storage, tuple[int, int]]
    ) -> None:
        self.first, self.start, self.lifetimes = task, start, lifetimes
        self.obstacle = composite.obstacle(task)
        self.parts = Composite()
        self.body: ir.Body = ()
        if not self.obstacle:
            self._restart(member := self.parts.candidate(task), member.renamed.body)

    def _restart(self, member: Member, body: ir.Body) -> None:
        self.parts.add(member)
        self.body, self.footprints = body, [fusion.Footprint(body)]
        loop = only_loop(body)
        self.is_elementwise = bool(loop and not has_loop(loop.body))
        self.is_product = bool(loop and not self.is_elementwise and ir.contraction(loop))
        self.scatters = bool(ir.find(body, ir.Atomic))

    def temporaries(self, end: int) -> set[str]:
        """The temporaries that live only from `start` to task `end`, and through a single view."""
        views = collections.Counter(layout.storage for layout in self.parts.arrays)
        return {
            array.name
            for layout, array in self.parts.arrays.items()
            if (life := self.lifetimes.get(layout.storage)) and views[layout.storage] == 1
            if self.start <= life[0] and life[1] <= end
        }

    def take(self, task: Task, at: int) -> str:
        """Fuses the task into the group, or says why not."""
        if reason := self.obstacle or composite.obstacle(task):
            return reason
        member = self.parts.candidate(task)
        if reason := self.parts.refusal(member):
            return reason
        own, new = only_loop(self.body), only_loop(member.renamed.body)
        if own is None or self.scatters:
            return "the first is not one plain loop"
        if new and ir.contraction(new):
            return "a matrix product reads each element many times"
        if new and len(new.axes) == len(own.axes) and not self._join(own, new, member, at):
            return ""
        if self._inline(member, at):
            return ""
        return self._join(own, new, member, at) if new else "the second is not one plain loop"

    def _join(self, own: ir.Parallel, new: ir.Parallel, member: Member, at: int) -> str:
        """Runs the two in one loop: over all their axes, or over the rows that they share."""
        uniforms = collections.ChainMap(self.parts.uniforms, member.uniforms)
        depth = min(len(own.axes), len(new.axes))
        shorter = own if len(own.axes) == depth else new
        sizes = fusion.extents(own, uniforms)[:depth]
        if None in sizes or sizes != fusion.extents(new, uniforms)[:depth]:
            return "their loops have different extents"
        if len(own.axes) != len(new.axes) and not has_loop(shorter.body):
            return "their loops have different numbers of axes"
        if ir.find(new, ir.Atomic):
            return "the second writes at computed indices"
        is_elementwise = len(own.axes) == len(new.axes) and not has_loop(new.body)
        equal, own = fusion.stops(own, new), fusion.split_axes(own, depth)
        new, footprint = _on_axes(member.renamed, own.axes)
        if name := footprint.conflict(self.footprints, depth):
            return (
                f"an iteration needs elements of `{name.partition('.')[2]}` from other iterations"
            )
        joined = ir.Parallel(own.axes, fusion.concatenate(own.body, new.body, uniforms, equal))
        if self.is_product and not (is_elementwise and ir.contraction(joined)):
            return "only elementwise work can follow a matrix product"
        self.parts.add(member)
        self.parts.equal += equal
        self.footprints.append(footprint)
        self.body, self.is_elementwise = (joined,), self.is_elementwise and is_elementwise
        if self.is_elementwise:
            self._discount(member, at)
        return ""

    def _discount(self, member: Member, at: int) -> None:
        """Stops counting as parameters the arrays that will end up in registers."""
        (loop,) = self.body
        assert isinstance(loop, ir.Parallel)
        for layout in member.step.layouts.values():
            array = self.parts.arrays[layout]
            first, last = self.lifetimes.get(layout.storage, (-1, -1))
            if first >= self.start and last == at:
                uses = (use for each in self.footprints for use in each.uses.get(array.name, ()))
                if {use.access.index for use in uses} == {fusion.indices(loop.axes)}:
                    self.parts.parameter_bytes -= composite.parameter_bytes(array)
        self.parts.parameter_bytes -= 8 * len(loop.axes)  # and its loop has the group's extents

    def _inline(self, member: Member, at: int) -> bool:
        """Has the member compute the group's one result where it would have loaded it."""
        if not self.is_elementwise:
            return False
        producer = only_loop(fusion.scalar_replace(self.body, self.temporaries(at - 1)))
        assert producer is not None
        if (found := fusion.inline_producer(producer, member.renamed.body)) is None:
            return False
        array, body = found
        uniforms = self.parts.uniforms
        whole = [ir.known(n, uniforms) for n in array.shape] == fusion.extents(producer, uniforms)
        if array.name not in self.temporaries(at) or not whole:
            return False
        self._restart(member, body)
        self.parts.equal += zip(array.shape, (axis.stop for axis in producer.axes), strict=True)
        return True

    def finish(self) -> Task:
        if (count := len(self.parts.members)) < 2:
            return self.first
        temporaries = self.temporaries(self.start + count - 1)
        return self.parts.task(fusion.scalar_replace(self.body, temporaries))


def fuse(plan: Plan) -> Plan:
    """Joins elementwise steps to each other, to row reductions and to matrix products."""
    lifetimes = {
        s: life for s, life in usage.lifetimes(plan.tasks).items() if s in plan.temporaries
    }
    groups: list[_Group] = []
    notes = []
    for at, task in enumerate(plan.tasks):
        if groups:
            if not (refusal := groups[-1].take(task, at)):
                continue
            before = plan.tasks[at - 1]
            made = {layout.storage for layout in before.step.writes}
            if any(layout.storage in made for layout in task.step.reads):
                notes.append(("Not fused", f"{before} with {task}: {refusal}"))
        groups.append(_Group(task, at, lifetimes))
    tasks = [group.finish() for group in groups]
    pinned = (pin for group in groups if len(group.parts.members) > 1 for pin in group.parts.pins())
    redo = composite.redo([group.parts for group in groups])
    gone = lifetimes.keys() - usage.lifetimes(tasks).keys()
    return usage.revised(plan, tasks, gone, pinned, notes, redo)
