"""Makes one step of several: gives their names prefixes, and pools their arrays and scalars."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.errors import RangeError
from accel_sdk.frontend import formulas
from accel_sdk.frontend.translate import Translation
from accel_sdk.passes.pipeline import checked
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.variant import Variant
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.unit.execute.plan import Draft, Redo, Task
from accel_sdk.workflow.passes import usage

MAX_STEPS = 32
MAX_PARAMETER_BYTES = 960  # OpenCL promises a kernel 1024, and schedules want a few for themselves


def obstacle(task: Task) -> str:
    """Why the task cannot be part of a composite, if it cannot."""
    step = task.step
    if type(step) is not Call:
        return f"{step.name} is not a plain kernel"
    if step.kernel and step.kernel.implementations_for(step.device):
        return f"{step.name} has an implementation of its own"
    if step.variant.own:
        return f"{step.name} has arrays of its own"
    if step.messages:
        return f"{step.name} has indices that need a guard"
    if step.variant.translation.suspects.found:
        return f"{step.name} has iterations that collide"
    return ""


def only_loop(body: ir.Body) -> ir.Parallel | None:
    return body[0] if len(body) == 1 and isinstance(body[0], ir.Parallel) else None


@attrs.frozen(eq=False)
class Renamed:
    """A translation whose names all have a prefix, but for those of arrays that it shares."""

    arrays: Mapping[str, ir.Array]  # by the name that each had
    uniforms: tuple[tuple[ir.Uniform, formulas.Formula], ...]
    body: ir.Body
    scalar_bytes: int  # of the uniforms that the body uses


@functools.lru_cache(1024)
def _renamed(old: Translation, prefix: str, shared: tuple[tuple[str, ir.Array], ...]) -> Renamed:
    arrays = dict(shared)

    def array(of: ir.Array) -> ir.Array:
        if of.name not in arrays:
            shape = ir.rewrite(of.shape, rule)
            arrays[of.name] = attrs.evolve(of, name=prefix + of.name, shape=shape)
        return arrays[of.name]

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Var | ir.Uniform):
            return type(node)(prefix + node.name, node.dtype)
        if isinstance(node, ir.Block | ir.Exit):
            return attrs.evolve(node, label=prefix + node.label)
        return attrs.evolve(node, array=array(node.array)) if hasattr(node, "array") else node

    program = old.program
    pairs = zip(program.uniforms, old.formulas, strict=True)
    return Renamed(
        {each.name: array(each) for each in program.arrays},
        tuple((rule(uniform), _prefixed(formula, prefix)) for uniform, formula in pairs),
        ir.rewrite(program.body, rule),
        sum(max(u.dtype.itemsize, 4) for u in set(ir.find(program.body, ir.Uniform))),
    )


def _prefixed(part: Any, prefix: str) -> Any:
    match part:
        case formulas.Argument(name):
            return formulas.Argument(prefix + name)
        case formulas.Extent(array, axis):
            return formulas.Extent(prefix + array, axis)
        case formulas.Compute(op, args):
            return formulas.Compute(op, tuple(_prefixed(arg, prefix) for arg in args))
        case formulas.Convert(value, to):
            return formulas.Convert(_prefixed(value, prefix), to)
        case formulas.Choose():
            return formulas.Choose(*(_prefixed(each, prefix) for each in formulas.parts(part)))
    return part


@functools.lru_cache(256)
def _variant(name: str, parts: tuple[Renamed, ...], body: ir.Body, fastmath: bool) -> Variant:
    """Remembered, so that another size or another workflow compiles nothing anew."""
    used = {access.array.name for access in ir.accesses(body)}
    arrays = dict.fromkeys(a for part in parts for a in part.arrays.values() if a.name in used)
    needed = set(ir.find((body, *(array.shape for array in arrays)), ir.Uniform))
    uniforms = {u: formula for part in parts for u, formula in part.uniforms if u in needed}
    program = checked(ir.Program(name, tuple(arrays), tuple(uniforms), body, fastmath), "fuse")
    written = frozenset(array.name for array in ir.written(body) if array.space == "argument")
    return Variant(Translation(program, tuple(uniforms.values()), (), (), written))


def parameter_bytes(array: ir.Array) -> int:
    return 8 * (2 + len(array.shape) - (array.unit_axis is not None))


@attrs.frozen
class Member:
    task: Task
    step: Call
    prefix: str
    renamed: Renamed

    @property
    def uniforms(self) -> dict[str, Any]:
        return {self.prefix + name: value for name, value in self.step.uniforms.items()}


class Composite:
    def __init__(self) -> None:
        self.members: list[Member] = []
        self.arrays: dict[Layout, ir.Array] = {}
        self.written: set[Layout] = set()
        self.uniforms: dict[str, Any] = {}
        self.parameter_bytes = 0
        self.equal: list[tuple[ir.Expr, ir.Expr]] = []  # the extents that its loops rely on

    def candidate(self, task: Task) -> Member:
        """The task, named as it would be as the next member."""
        step = task.step
        assert isinstance(step, Call)
        prefix = f"{step.name}{len(self.members) + 1}."
        shared = tuple((n, self.arrays[at]) for n, at in step.layouts.items() if at in self.arrays)
        return Member(task, step, prefix, _renamed(step.variant.translation, prefix, shared))

    def _cost(self, member: Member) -> int:
        new = (n for n, layout in member.step.layouts.items() if layout not in self.arrays)
        renamed = member.renamed
        return renamed.scalar_bytes + sum(parameter_bytes(renamed.arrays[name]) for name in new)

    def refusal(self, member: Member) -> str:
        """Why the member cannot join, whatever its loops are like."""
        step = member.step
        nbytes = self.parameter_bytes + self._cost(member)
        if len(self.members) == MAX_STEPS or nbytes > MAX_PARAMETER_BYTES:
            return "one kernel can take no more"
        if step.program.fastmath != self.members[0].step.program.fastmath:
            return "only one of them has fastmath"
        writes = step.writes
        for name, layout in step.layouts.items():
            for other in self.arrays if layout in writes else self.written:
                if other != layout and other.overlaps(layout):
                    return f"they see `{name}` through different views"
        return ""

    def add(self, member: Member) -> None:
        self.parameter_bytes += self._cost(member)
        self.members.append(member)
        self.uniforms |= member.uniforms
        self.written.update(member.step.writes)
        for name, layout in member.step.layouts.items():
            self.arrays.setdefault(layout, member.renamed.arrays[name])

    def pins(self) -> set[tuple[int, str]]:
        """The scalars that decide how far loops run, and so which loops are alike."""
        return {pin for m in self.members for pin in usage.pins(m.task, _bounding(m))}

    def task(self, body: ir.Body) -> Task:
        members, first = self.members, self.members[0].step
        name = "+".join(dict.fromkeys(member.step.name for member in members))
        variant = _variant(name, tuple(m.renamed for m in members), body, first.program.fastmath)
        arguments = {m.prefix + k: value for m in members for k, value in m.step.arguments.items()}
        units = tuple(dict.fromkeys(unit for member in members for unit in member.task.units))
        sources = tuple((n, m.prefix + prefix) for m in members for n, prefix in m.task.sources)
        traced = all(member.task.sources for member in members)
        return Task(Call(name, first.device, variant, arguments), units, sources if traced else ())


class _Conditions:
    """What has to hold of other arguments for a composite's body to do its members' work."""

    def __init__(self, composite: Composite) -> None:
        members = composite.members
        self.names = [[m.prefix + name for name in m.step.arguments] for m in members]
        known: dict[Any, formulas.Formula] = {u: f for m in members for u, f in m.renamed.uniforms}

        def formula(end: Any) -> formulas.Formula:
            return known.get(end) or formulas.Literal(int(end.value))

        self.equal = {(formula(a), formula(b)) for a, b in composite.equal}
        first: dict[Layout, str] = {}
        named = [(m.prefix + name, at) for m in members for name, at in m.step.layouts.items()]
        self.same = [(first[at], name) for name, at in named if first.setdefault(at, name) != name]
        self.apart = [
            (first[a], first[b])
            for a in composite.written
            for b in first
            if a != b and usage.alias_class(a.storage) is usage.alias_class(b.storage)
        ]

    def joined(self, each: Iterator[Mapping[str, Any]]) -> Mapping[str, Any] | None:
        """The composite's arguments, from the next few of `each`."""
        given: dict[str, Any] = {}
        for names in self.names:
            given.update(zip(names, next(each).values(), strict=True))
        for a, b in self.same:
            if given[a].placement != given[b].placement:
                return None
        for a, b in self.apart:
            if given[a].layout.overlaps(given[b].layout):
                return None
        try:
            for x, y in self.equal:
                if formulas.evaluate(x, given) != formulas.evaluate(y, given):
                    return None
        except RangeError:
            return None
        return given


def redo(groups: Sequence[Composite | None]) -> Redo:
    """For a pass that made a task of each composite, and left alone one for each None."""

    @functools.cache  # as most plans never see another size
    def conditions() -> list[_Conditions | None]:
        return [_Conditions(each) if each and each.members[1:] else None for each in groups]

    def again(draft: Draft) -> bool:
        each = iter(draft.arguments)
        joined: list[Any] = [c.joined(each) if c else next(each) for c in conditions()]
        draft.arguments = joined
        return None not in joined

    return again


def _bounding(member: Member) -> list[str]:
    arguments = member.step.arguments
    names = _loop_arguments(member.step.variant.translation)
    return [name for name in names if not isinstance(arguments[name], Array)]


@functools.lru_cache(1024)
def _loop_arguments(translation: Translation) -> set[str]:
    program = translation.program
    ends = set(ir.find(tuple(loop.axes for loop in ir.find(program.body, ir.Parallel)), ir.Uniform))
    pairs = zip(program.uniforms, translation.formulas, strict=True)
    return {name for u, formula in pairs if u in ends for name in formulas.mentions(formula)}
