"""A kernel translated for some kinds of arguments, and what each call has to work out for it."""

import functools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.errors import ShapeError
from accel_sdk.frontend import formulas, straight_line
from accel_sdk.frontend.translate import Translation
from accel_sdk.ir.analysis import bounds, dependence
from accel_sdk.ir.analysis.tracing import Trace
from accel_sdk.passes import guards

_REMEMBERED_SIZES = 256
_REMEMBERED_PROOFS = 16


class UnfitError(ShapeError):
    """The arguments need another variant, as this one was specialised on a condition."""


@attrs.frozen(eq=False, slots=False)
class Proof:
    """The program with the guards that it needs, wherever the conditions of `trace` hold."""

    program: ir.Program
    messages: tuple[guards.Message, ...]
    trace: Trace | None  # none if a uniform is out of range
    scalars: Sequence[int]  # which of its inputs are among `Variant.free`

    @functools.cached_property
    def check(self) -> Callable[..., Any] | None:
        return self.trace.function() if self.trace else None

    @functools.cached_property
    def check_scalars(self) -> Callable[..., Any] | None:
        """The conditions that a free scalar can change, if there are any."""
        return self.trace.function(changing=self.scalars) if self.trace else None


class Variant:
    """Each of its lists of uniforms has their positions in `Program.uniforms`."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        program = translation.program
        read = {a.array.name for a in ir.accesses(program.body) if not isinstance(a, ir.Store)}
        self.arrays = [array.name for array in program.arrays]
        interface = translation.interface
        self.own = frozenset(each.name for each in interface.allocations)
        self.temporaries = self.own - interface.outputs
        self.read = [name for name in self.arrays if name in read - self.own]
        self.written = [n for n in self.arrays if n in translation.written - self.temporaries]
        self.constants = weakref.WeakKeyDictionary[Any, dict[str, Any]]()  # on each device
        self.rest = [(call, Variant(part)) for call, part in translation.rest]
        self.uniform_names = [uniform.name for uniform in program.uniforms]
        self.uniform_types = [uniform.dtype.type for uniform in program.uniforms]
        self.prepared: dict[Any, Callable[..., Any]] = {}
        self.in_place_safe = functools.cache(functools.partial(dependence.in_place_safe, program))

        names = bounds.decisive(program)
        self.decisive = [n for n, uniform in enumerate(program.uniforms) if uniform.name in names]
        """Those that the bounds proof reads."""
        ends = {end for axis in ir.find(program.body, ir.Range) for end in (axis.start, axis.stop)}
        ends.update(n for array in program.arrays if array.name in self.own for n in array.shape)
        if translation.suspects.stores:  # the search for collisions has to see each new value
            ends.update(program.uniforms[n] for n in self.decisive)
        scalars = [n for n, formula in enumerate(translation.formulas) if _has_scalar(formula)]
        self.free = [n for n in scalars if program.uniforms[n] not in ends]
        """Those that follow from scalars, and that a prepared launch can change."""
        self.bounding = [n for n in scalars if n not in self.free]
        """The others that follow from scalars."""
        self.free_values, self.bounding_values = picker(self.free), picker(self.bounding)
        tests = *(each.holds for each in translation.requirements), *dict(translation.conditions)
        self.asserts_scalars = any(map(_has_scalar, tests))

        self._uniforms: Callable[[Mapping[str, Any]], tuple[Any, ...]] | None = None
        self._deciding = picker(self.decisive)
        self._prover = _Prover(translation, self.decisive, self.free)
        self.proof = functools.lru_cache(_REMEMBERED_SIZES)(self._prover.prove)
        """From the values of the `decisive` uniforms."""

    def evaluate(self, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], Proof]:
        """Checks the kernel's assertions, and gives its uniforms as Python's numbers."""
        if self._uniforms is None:
            self._uniforms = straight_line.compile_uniforms(self.translation, arguments)
        try:
            values = self._uniforms(arguments)
        except straight_line.DECLINED:
            pass
        else:
            return values, self.proof(self._deciding(values))
        if not self.translation.fits(arguments):
            raise UnfitError(f"{self.translation.program.name} is specialised on other sizes")
        uniforms, overflows = self.translation.uniforms(arguments)
        values = tuple(value.item() for value in uniforms.values())
        return values, self.proof(self._deciding(values), overflows)


class _Prover:
    def __init__(self, translation: Translation, decisive: list[int], free: list[int]) -> None:
        self.program, self.suspects = translation.program, translation.suspects
        self.uniforms = [self.program.uniforms[n] for n in decisive]
        self.scalars = [at for at, n in enumerate(decisive) if n in free]
        self.recent: tuple[Proof, ...] = ()
        guard = functools.partial(guards.guard, self.program)
        self.guarded = functools.lru_cache(_REMEMBERED_SIZES)(guard)

    def prove(self, values: tuple[Any, ...], overflows: bounds.Overflows = ()) -> Proof:
        proof = None if overflows else next((p for p in self.recent if _holds(p, values)), None)
        if proof is None:
            trace = Trace(values)
            known = {u.name: x for u, x in zip(self.uniforms, trace.inputs, strict=True)}
            guarded = self.guarded(bounds.unproved(self.program, known, overflows))
            proof = Proof(*guarded, None if overflows else trace, self.scalars)
            if not overflows:
                self.recent = proof, *self.recent[: _REMEMBERED_PROOFS - 1]
        if self.suspects.stores:
            pairs = zip(self.uniforms, values, strict=True)
            self.suspects.search({u.name: u.dtype.type(value) for u, value in pairs})
        return proof


def _holds(proof: Proof, values: tuple[Any, ...]) -> bool:
    return proof.check is None or proof.check(*values) is not None


def _has_scalar(formula: formulas.Formula) -> bool:
    return isinstance(formula, formulas.Argument) or any(map(_has_scalar, formulas.parts(formula)))


def picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Like `itemgetter`, but it always gives a tuple."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
