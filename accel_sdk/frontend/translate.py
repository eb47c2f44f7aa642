"""A kernel and the kinds of its arguments, to a program and what the host must compute for it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import Error, RangeError
from accel_sdk.frontend import (
    accumulation,
    collisions,
    fetches,
    formulas,
    granularity,
    host_calls,
    limits,
    numbers,
)
from accel_sdk.frontend.arrays.values import Stored
from accel_sdk.frontend.arrays.workspace import Workspace, in_memory
from accel_sdk.frontend.builder import Builder, Learned, Retry
from accel_sdk.frontend.callees import KernelFunction
from accel_sdk.frontend.composites import Complex, Struct
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.frame import Context, Requirement
from accel_sdk.frontend.identity import fingerprint, same
from accel_sdk.frontend.interface import HostCall, Interface
from accel_sdk.frontend.printing import Printer
from accel_sdk.frontend.results import Results
from accel_sdk.frontend.sizes import Sizes
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.statements import Statements
from accel_sdk.frontend.symbolic import Host
from accel_sdk.frontend.vocabulary import Const
from accel_sdk.ir.analysis.bounds import Overflows
from accel_sdk.passes import pipeline, remarks
from accel_sdk.passes.loops import hoist_overwritten_bounds
from accel_sdk.passes.slicing import drop_unused

_MAX_ATTEMPTS = 1000


@attrs.frozen(cache_hash=True)
class ArrayKind:
    dtype: ir.DType
    rank: int
    unit_axis: int | None
    sampling: tuple[tuple[str, Any], ...] = ()  # defaults for the keywords of `sample`


@attrs.frozen
class Alias:
    """The very same view as an earlier argument."""

    of: str


@attrs.frozen
class Fixed:
    """A value that is compiled in."""

    value: Any = attrs.field(eq=fingerprint)


@attrs.frozen
class Fields:
    """A struct, a tuple or a complex number. Its parts are arguments of their own."""

    kind: type
    names: tuple[str, ...]


Kind: TypeAlias = ArrayKind | Alias | Fixed | Fields | numbers.Type


@attrs.frozen(cache_hash=True)
class Target:
    """What a translation needs to know of a device."""

    narrow_atomics: bool = False  # it takes an `Atomic` on an array of any dtype
    is_host: bool = False  # its memory is the host's own


@attrs.frozen(eq=False)
class Translation:
    program: ir.Program  # its accesses are neither proved nor guarded yet
    formulas: tuple[formulas.Formula, ...]  # one for each of its uniforms
    requirements: tuple[Requirement, ...]
    watched: tuple[tuple[functools.partial[Any], Any], ...]
    written: frozenset[str]
    lines: Mapping[str, str] = attrs.Factory(dict)  # where each uniform is first used
    suspects: collisions.Suspects = attrs.Factory(collisions.Suspects)
    said: remarks.Remarks = attrs.Factory(dict)  # on its loops, for `explain`
    conditions: tuple[tuple[Formula, bool], ...] = ()  # that it is specialised on
    interface: Interface = attrs.Factory(Interface)
    rest: tuple[tuple[HostCall, "Translation"], ...] = ()  # of a kernel that calls on the host

    def fits(self, arguments: Mapping[str, Any]) -> bool:
        """Whether its conditions hold."""
        try:
            return all(bool(formulas.evaluate(f, arguments)) == held for f, held in self.conditions)
        except RangeError:
            return False

    def current(self) -> bool:
        """Whether the globals and closure values that were compiled in still hold."""
        try:
            return all(same(read(), value) for read, value in self.watched)
        except (AttributeError, LookupError, TypeError):
            return False

    def uniforms(self, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Overflows]:
        """Checks the kernel's assertions, and computes its uniforms.

        One that is out of range is 0, and is an error only where the kernel reaches it.
        """
        for requirement in self.requirements:
            if not formulas.evaluate(requirement.holds, arguments):
                raise requirement.error(requirement.message)
        values, overflows = {}, []
        for uniform, formula in zip(self.program.uniforms, self.formulas, strict=True):
            try:
                value = formulas.evaluate(formula, arguments)
                values[uniform.name] = numbers.convert(value, uniform.dtype)
            except RangeError as error:
                values[uniform.name] = uniform.dtype.type(0)
                line, names = self.lines.get(uniform.name), formulas.mentions(formula)
                where = f"{line}: in {self.program.name}" if line else self.program.name
                origin = f"from {', '.join(names)}: " if names else ""
                overflows.append((uniform, f"{where}: {origin}{error}"))
        return values, tuple(overflows)


def constant_parameters(source: Source) -> set[str]:
    """The parameters annotated `Const` or `Const[...]`, whether evaluated or left as text."""
    names = set()
    for name, parameter in source.signature.parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, str):
            first, *rest = annotation.partition("[")[0].split(".")
            annotation = source.lookup(first)
            for attribute in rest:
                annotation = getattr(annotation, attribute, None)
        if getattr(annotation, "__metadata__", 0) == Const.__metadata__:
            names.add(name)
    return names


def translate(
    source: Source,
    kinds: Mapping[str, Kind],
    example: Mapping[str, Any],
    target: Target,
    fastmath: bool = False,
    gradient: KernelFunction | None = None,
) -> Translation:
    """It holds for all arguments of these kinds that meet its conditions, as `example` does.

    With a `gradient` of the function in `source`, it is a translation of that.
    """
    dtypes = [kind.dtype for kind in kinds.values() if isinstance(kind, ArrayKind)]
    precision, learned = numbers.Precision.of(dtypes), Learned()
    for _ in range(_MAX_ATTEMPTS):
        b = Builder(
            numbers.Precision() if "doubles" in learned.facts else precision, learned, example
        )
        try:
            return _attempt(source, kinds, b, target, fastmath, gradient)
        except Retry:
            continue
        except RecursionError:
            reason = f"this kernel is nested more than {limits.MAX_DEPTH} deep: split it up"
            raise source.error(source.tree, reason) from None
        except (limits.Refusal, Error) as error:
            if b.is_stale:
                continue
            if isinstance(error, Error):  # it names the author's line, which our frames would bury
                raise error.with_traceback(None) from None
            raise source.error(source.tree, str(error)) from None
    raise source.error(
        source.tree,
        "the types of this kernel's variables keep changing: cast them, as in `np.float32(total)`",
    )


def _arguments(w: Workspace, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    b, values = w.b, dict[str, Any]()
    for name in (name for name, kind in kinds.items() if isinstance(kind, ArrayKind)):
        b.name(name)  # before anything that is derived could take the name
    for name, kind in kinds.items():
        match kind:
            case ArrayKind(dtype, rank, unit_axis, sampling):
                b.sampling[name] = dict(sampling)
                shape = [Host(formulas.Extent(name, axis), numbers.INT) for axis in range(rank)]
                held = (b.hold(extent, f"{name}_n{axis}") for axis, extent in enumerate(shape))
                array = in_memory(name, dtype, [b.lower(n, ir.INDEX) for n in held], unit_axis)
                values[name] = Stored(w.nest, array, shape, dtype)
            case Alias(of):
                values[name] = values[of]
            case Fixed(value):
                values[name] = value
            case numbers.Type():
                values[name] = Host(formulas.Argument(name), kind)
    for name, kind in reversed([*kinds.items()]):
        if isinstance(kind, Fields):
            items = [values[each] for each in kind.names]
            if kind.kind is tuple:
                values[name] = tuple(items)
            elif issubclass(kind.kind, complex | np.complexfloating):
                values[name] = Complex(*items)
            else:
                values[name] = Struct.of(kind.kind, items)
    return values


def _attempt(
    source: Source,
    kinds: Mapping[str, Kind],
    b: Builder,
    target: Target,
    fastmath: bool,
    gradient: KernelFunction | None,
) -> Translation:
    w = Workspace(b, Sizes(b), target.is_host)
    context, values = Context(w, Printer(w)), _arguments(w, kinds)
    frame, results = Statements(context, source, {}, ()), Results(w)
    if gradient:
        returned = frame.call(gradient, {x: values[x] for x in gradient.signature.parameters})
    else:
        with frame.at(source.tree):
            for name in source.signature.parameters:
                frame.assign_name(name, b.hold(frame.imported(values[name]), name))
        returned = frame.run()
    with frame.at(source.tree.body[-1]):
        result = results.export(returned)
        body = (*context.printer.opening(), *b.block)
        parts, calls = host_calls.split(w, body)
    limits.check_body(body)
    if len(ir.find(body, HostCall)) > len(calls):
        b.learn("nested host calls")
    if b.relies_on_bounds and b.outgrown:
        b.learned.bounds |= b.outgrown
        raise Retry
    if b.is_stale:
        raise Retry
    arrays = [values[name].array for name, kind in kinds.items() if isinstance(kind, ArrayKind)]
    with frame.at(source.tree):
        lowered = [_lowered(w, fetches.settle(part, b.names), target, fastmath) for part in parts]
    used = {access.array.name for part, _, _ in lowered for access in ir.accesses(part)}
    used |= results.names.union(*(call.arrays.values() for call in calls))
    allocations = tuple(each for each in w.allocations.values() if each.name in used)
    translations = []
    for part, suspects, said in lowered:
        own = {access.array for access in ir.accesses(part)}
        hidden = [x for x in w.allocations if x in own or (x.name in used and not calls)]
        uniforms = tuple(b.uniforms.values())
        program = ir.Program(
            (gradient or source).name, (*arrays, *hidden), uniforms, part, fastmath
        )
        translations.append(
            Translation(
                pipeline.checked(program, "translate"),
                tuple(formula for formula, _ in b.uniforms),
                tuple(context.requirements),
                tuple(context.watched),
                frozenset(array.name for array in ir.written(part) if array.space == "argument"),
                b.lines,
                suspects,
                said,
                tuple(b.decided.items()),
            )
        )
    outputs = frozenset(results.names.intersection(each.name for each in allocations))
    interface = Interface(
        allocations, result, outputs, frozenset(results.numbers), context.printer.log()
    )
    rest = tuple(zip(calls, translations[1:], strict=True))
    return attrs.evolve(translations[0], interface=interface, rest=rest)


def _lowered(
    w: Workspace, written: ir.Body, target: Target, fastmath: bool
) -> tuple[ir.Body, collisions.Suspects, remarks.Remarks]:
    b, assumptions = w.b, formulas.assumptions(w.b.meanings)
    if w.operations:
        written = drop_unused(written)
    with remarks.collecting() as said:
        body, counted = accumulation.lower(
            written, b.names, assumptions, target.narrow_atomics, fastmath
        )
        body = granularity.coarsen(w, body)
    suspects = collisions.suspects(written, counted, assumptions)
    return hoist_overwritten_bounds(body, b.names), suspects, said
