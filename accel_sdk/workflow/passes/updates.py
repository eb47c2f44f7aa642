"""Gathers the many small steps that update parameters into one launch."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.ir.analysis.effects import has_loop, variables
from accel_sdk.passes import fusion
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.variant import Variant
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.unit.execute.plan import Draft, Plan, Task
from accel_sdk.workflow import flat
from accel_sdk.workflow.passes import composite, usage
from accel_sdk.workflow.passes.composite import Composite, only_loop


def _leaves(formula: formulas.Formula) -> set[type]:
    parts = formulas.parts(formula)
    return {kind for part in parts for kind in _leaves(part)} if parts else {type(formula)}


@functools.lru_cache(256)
def _formula(variant: Variant) -> ir.Body | None:
    """What a kernel does to each element, if that is the same whatever its place or the rank."""
    if (loop := only_loop(variant.translation.program.body)) is None or has_loop(loop.body):
        return None
    own, translation = fusion.indices(loop.axes), variant.translation
    used, ends = set(ir.find(loop.body, ir.Uniform)), set(ir.find(loop.axes, ir.Uniform))
    for uniform, meaning in zip(translation.program.uniforms, translation.formulas, strict=True):
        kinds = _leaves(meaning)
        if formulas.Argument in kinds:
            if uniform in ends or (uniform in used and formulas.Extent in kinds):
                return None  # it may suit the flat arrays now, but not for another scalar

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Load | ir.Store) and node.index == own:
            scalar = ir.Array(node.array.name, node.array.dtype, ())
            return attrs.evolve(node, array=scalar, index=())
        return node

    formula: ir.Body = ir.rewrite(loop.body, rule)
    placeless = set(own).isdisjoint(variables(formula))
    return formula if placeless and not any(a.array.shape for a in ir.accesses(formula)) else None


def _update(task: Task) -> Hashable:
    """Equal for tasks that do just the same to every element of some flat parameters."""
    step = task.step
    if composite.obstacle(task) or not isinstance(step, Call):
        return task
    if not any(layout.storage.parent for layout in step.writes):
        return task
    if (formula := _formula(step.variant)) is None:
        return task
    (loop,) = step.program.body
    assert isinstance(loop, ir.Parallel)
    shape = tuple(fusion.extents(loop, step.uniforms))
    if not all(a.shape == shape and flat.fills_storage(a) for a in step.layouts.values()):
        return task
    settings = (step.uniforms[uniform.name].tobytes() for uniform in ir.find(formula, ir.Uniform))
    # Scalars that have no effect now may have one once another has changed.
    scalars = (fingerprint(v) for v in step.arguments.values() if not isinstance(v, Array))
    return step.kernel, tuple(step.layouts), formula, *settings, *scalars


def _flattened(tasks: Sequence[Task], plan: Plan) -> Task | None:
    steps = [task.step for task in tasks if isinstance(task.step, Call)]
    model = min(steps, key=lambda step: len(step.program.arrays[0].shape))
    columns = {name: [step.layouts[name].storage for step in steps] for name in model.layouts}
    every = [storage for column in columns.values() for storage in column]
    if len(set(every)) < len(every) or not plan.temporaries.keys().isdisjoint(every):
        return None
    if not all(flat.can_join(column) for column in columns.values()):
        return None
    total = sum(math.prod(step.writes[0].shape) for step in steps)
    wide: dict[Layout, Layout] = {}
    for name, column in columns.items():
        old = model.layouts[name]
        wide[old] = flat.join(column, old.dtype).reshape((*[1] * (len(old.shape) - 1), total))
    changes = {
        name: Array(wide[value.layout])
        for name, value in model.arguments.items()
        if isinstance(value, Array) and value.layout in wide
    }
    step = model.given(changes)
    return usage.merged(step, tasks) if _update_like(step, model, total) else None


def _update_like(step: Call, model: Call, total: int) -> bool:
    """Whether the longer arrays changed nothing but how far the loop runs."""
    (loop,) = step.variant.translation.program.body
    assert isinstance(loop, ir.Parallel)
    used = ir.find(loop.body, ir.Uniform)
    same = all(step.uniforms[u.name].tobytes() == model.uniforms[u.name].tobytes() for u in used)
    return same and ir.estimate_trips(loop.axes, step.uniforms) == total


def flatten_updates(plan: Plan) -> Plan:
    """Runs updates that have the same settings as one loop over the flat parameters."""
    tasks: list[Task] = []
    pinned: set[tuple[int, str]] = set()
    runs: list[tuple[list[Task], Task | None]] = []
    for _, group in itertools.groupby(plan.tasks, _update):
        run = list(group)
        runs.append((run, merged := _flattened(run, plan) if run[1:] else None))
        if merged:
            pinned.update(pin for task in run for pin in usage.pins(task, usage.arrays_of(task)))
            run = [merged]
        tasks += run
    redo = functools.partial(_redo_flattening, runs)
    return usage.revised(plan, tasks, pin=pinned, redo=redo) if pinned else usage.unchanged(plan)


def _redo_flattening(runs: Sequence[tuple[list[Task], Task | None]], draft: Draft) -> bool:
    """The parameters have to stay where they are, and their updates have to go on agreeing."""
    each, draft.arguments = iter(draft.arguments), []
    for run, merged in runs:
        given = list(itertools.islice(each, len(run)))
        if merged is None:
            draft.arguments += given
            continue
        arguments = merged.step.arguments
        if not all(map(usage.agree, (task.step.arguments for task in run), given)):
            scalars = {k: value for k, value in given[0].items() if not isinstance(value, Array)}
            wanted = ({**task.step.arguments, **scalars} for task in run)
            if not all(map(usage.agree, wanted, given)):
                return False
            arguments = {**arguments, **scalars}
        draft.arguments.append(arguments)
    return True


def _elementwise(task: Task) -> bool:
    return not composite.obstacle(task) and _plain_loop(task.step.form)


@functools.lru_cache(1024)
def _plain_loop(variant: Variant) -> bool:
    loop = only_loop(variant.translation.program.body)
    return loop is not None and not has_loop(loop.body) and not ir.find(loop.body, ir.Atomic)


def batch_independent(plan: Plan) -> Plan:
    """Makes one launch of neighbouring elementwise steps that do not depend on each other."""
    tasks: list[Task] = []
    groups: list[Composite | None] = []
    for elementwise, run in itertools.groupby(plan.tasks, _elementwise):
        batches: list[Composite] = []
        for task in run:
            if not elementwise:
                tasks.append(task)
                groups.append(None)
            elif not (batches and _joins(batches[-1], task)):
                batches.append(batch := Composite())
                batch.add(batch.candidate(task))
        for batch in batches:
            first, *rest = batch.members
            body = tuple(loop for member in batch.members for loop in member.renamed.body)
            tasks.append(batch.task(body) if rest else first.task)
        groups += batches
    return usage.revised(plan, tasks, redo=composite.redo(groups))


def _joins(batch: Composite, task: Task) -> bool:
    reads, writes = task.step.reads, task.step.writes
    independent = batch.arrays.keys().isdisjoint(writes) and batch.written.isdisjoint(reads)
    if not independent or batch.refusal(member := batch.candidate(task)):
        return False
    batch.add(member)
    return True
