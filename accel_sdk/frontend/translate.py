"""A kernel and the kinds of its arguments, to a program and what the host must compute for it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.errors import RangeError
from accel_sdk.frontend import accumulation, collisions, fetches, formulas, limits, numbers
from accel_sdk.frontend.builder import Builder, Host, Learned, Retry
from accel_sdk.frontend.expressions import Context, Requirement
from accel_sdk.frontend.identity import fingerprint, same
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.statements import Statements
from accel_sdk.frontend.vocabulary import Const
from accel_sdk.ir.analysis.bounds import Overflows
from accel_sdk.passes import pipeline, remarks
from accel_sdk.passes.loops import hoist_overwritten_bounds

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


Kind: TypeAlias = ArrayKind | Alias | Fixed | numbers.Type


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
    source: Source, kinds: Mapping[str, Kind], fastmath: bool = False, narrow_atomics: bool = False
) -> Translation:
    """`narrow_atomics` says that the device takes an `Atomic` on an array of any dtype."""
    dtypes = [kind.dtype for kind in kinds.values() if isinstance(kind, ArrayKind)]
    precision, learned = numbers.Precision.of(dtypes), Learned()
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _attempt(source, kinds, Builder(precision, learned), fastmath, narrow_atomics)
        except Retry:
            continue
        except RecursionError:
            reason = f"this kernel is nested more than {limits.MAX_DEPTH} deep: split it up"
            raise source.error(source.tree, reason) from None
        except limits.Refusal as refusal:
            raise source.error(source.tree, str(refusal)) from None
    raise source.error(source.tree, "the types of its variables never settle: add casts")


def _attempt(
    source: Source, kinds: Mapping[str, Kind], b: Builder, fastmath: bool, narrow_atomics: bool
) -> Translation:
    names: dict[str, Any] = {}
    array_names = [name for name, kind in kinds.items() if isinstance(kind, ArrayKind)]
    for name in array_names:
        b.name(name)  # before anything that is derived could take the name
    for name, kind in kinds.items():
        match kind:
            case ArrayKind(dtype, rank, unit_axis, sampling):
                b.sampling[name] = dict(sampling)
                extents = [Host(formulas.Extent(name, axis), numbers.INT) for axis in range(rank)]
                held = (b.hold(extent, f"{name}_n{axis}") for axis, extent in enumerate(extents))
                shape = tuple(b.lower(extent, ir.INDEX) for extent in held)
                names[name] = ir.Array(name, dtype, shape, unit_axis)
            case Alias(of):
                names[name] = names[of]
            case Fixed(value):
                names[name] = value
            case numbers.Type():
                names[name] = Host(formulas.Argument(name), kind)
    context = Context(b, b.block)
    Statements(context, source, names).run()
    limits.check_body(tuple(b.block))
    if b.relies_on_bounds and b.outgrown:
        b.learned.bounds |= b.outgrown
        raise Retry
    written, assumptions = fetches.settle(tuple(b.block), b.names), formulas.assumptions(b.meanings)
    with remarks.collecting() as said:
        body, counted = accumulation.lower(written, b.names, assumptions, narrow_atomics, fastmath)
    body = hoist_overwritten_bounds(body, b.names)
    arrays = tuple(names[name] for name in array_names)
    program = ir.Program(source.name, arrays, tuple(b.uniforms.values()), body, fastmath)
    return Translation(
        pipeline.checked(program, "translate"),
        tuple(formula for formula, _ in b.uniforms),
        tuple(context.requirements),
        tuple(context.watched),
        frozenset(array.name for array in ir.written(program.body) if array.space == "argument"),
        b.lines,
        collisions.suspects(written, counted, assumptions),
        said,
    )
