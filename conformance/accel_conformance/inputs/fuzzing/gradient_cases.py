"""Draws the gradients of random kernels, and checks them against differences of their text."""

import functools
import random
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.fuzzing.array_programs import ARRAY_THEMES, draw_arrays
from accel_conformance.inputs.fuzzing.cases import Case
from accel_conformance.inputs.fuzzing.programs import Program, draw
from accel_conformance.inputs.gradient_examples import Vjp, differences_of, floats_in, outputs_of
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.oracle.compare import ConformanceError, Score
from accel_conformance.oracle.differences import Differences, Probe, tolerance_for
from accel_conformance.oracle.wide_python import WIDE, WideRun

# A second derivative is several times as long as the first, and takes much longer to derive.
_MOST_LINES, _MOST_LOOPS = 14, 3
_SECOND_TOLERANCE = 64 * tolerance_for(np.float64)  # its differences are only in float64


@attrs.frozen(slots=False, eq=False)
class GradientCase(Case):
    """The gradient of what `drawn` returns, or else of the arrays that it writes to."""

    constant: tuple[str, ...] = ()
    """Floats whose gradient is not asked for."""
    ignored: tuple[str, ...] = ()
    """Arrays that are no outputs, though it writes to them, and perhaps "result"."""
    order: int = 1

    def example(self, kind: values.Kind = "normal") -> Example:
        """With an odd seed, its float64 scalars are Python's own."""
        example = super().example(kind)
        return example.mapped(
            lambda _, x: float(x) if type(x) is np.float64 and self.seed % 2 else x
        )

    @functools.cached_property
    def probe(self) -> Probe | None:
        """Python's slopes, if it has any."""
        example = self.example()
        floats, run = floats_in(example.arguments), WideRun(self.source, example.arguments)
        point = {name: x.astype(WIDE) for name, x in floats.items() if name not in self.constant}
        if not point or not (centre := run(point)):
            return None
        tolerance = tolerance_for(np.float64 if _is_double(self) else np.float32)
        rng = np.random.default_rng([self.seed, 1])
        return Probe.drawn(Differences(run, point, centre, WIDE), tolerance, rng)

    def is_defined(self) -> bool:
        return self.probe is not None

    def check(self, device: accel.Device) -> int:
        """Gives the number of outputs that were decided, or 0 if most were not.

        The kernel itself runs on `numpy`, which saves a build, unless the gradient seems wrong.
        Then it may be that the device has rounded its way into another branch, or that some
        slopes are too ill-conditioned for its precision.
        """
        if not (probe := self.probe):
            return 0
        try:
            return self._check(probe, device, accel.device("numpy"))
        except ConformanceError:
            rng = np.random.default_rng([self.seed, 2])
            return self._check(probe.with_conditioning(rng), device, device)

    def _check(self, probe: Probe, device: accel.Device, home: accel.Device) -> int:
        example, rng, score = self.example(), np.random.default_rng(self.seed), Score()
        try:
            outputs = outputs_of(example, home)
        except IndexError:  # Python counts a negative index from the end
            return 0
        except accel.KernelError:  # the kernel itself is refused, which is no gradient's doing
            return 0
        kept = {n: x for n, x in outputs.items() if n.partition("[")[0] not in self.ignored}
        outputs = kept or outputs
        outputs = {n: x for n, x in outputs.items() if n not in example.arguments} or outputs
        centre = probe.differences.centre
        if not outputs or any(centre[name].shape != x.shape for name, x in outputs.items()):
            return 0
        vjp = Vjp.of(example, probe.direction, outputs, device)
        probe.check_vjp("the gradient of drawn", vjp, outputs, rng, score)
        if self.order == 2 and score.decided:
            cotangents = {name: rng.standard_normal(x.shape) for name, x in outputs.items()}
            _check_second_order(vjp.example(cotangents), device, rng)
        return score.decided * (score.decided >= score.undecided)


def _is_double(drawn: Case | Program) -> bool:
    return "float32" not in " ".join([drawn.source, *(each.dtype for each in drawn.arguments)])


def _check_second_order(first: Example, device: accel.Device, rng: np.random.Generator) -> None:
    wrt, outputs = floats_in(first.arguments), outputs_of(first, device)
    probe = Probe.drawn(differences_of(first, wrt), _SECOND_TOLERANCE, rng)
    vjp = Vjp.of(first, wrt, outputs, device)
    probe.check_vjp("the second derivative of drawn", vjp, outputs, rng, Score())


def _has_second_order(program: Program) -> bool:
    """Differences of a gradient cannot follow `stop_gradient` or a rule."""
    count = program.source.count
    is_short = count("\n") <= _MOST_LINES and count("for ") + count("while ") <= _MOST_LOOPS
    return is_short and _is_double(program) and not count("stop_gradient") + count("custom_vjp")


def _left_out(rng: random.Random, names: Sequence[str]) -> tuple[str, ...]:
    """Most often none. What only they need must be pruned, and nothing else."""
    return tuple(rng.sample(names, len(names) // 2)) if rng.random() < 0.3 else ()


def draw_gradient(
    rng: random.Random,
    theme: str,
    runs: Iterable[tuple[int, str]],
    real: str | None = None,
    fetches: bool = True,
) -> list[GradientCase]:
    """One gradient, with sizes for each of `runs`: a budget, and which size is to be long."""
    if theme in ARRAY_THEMES:
        program = draw_arrays(rng, theme, real, gradient=True)
    else:
        program = draw(rng, theme, real, fetches=fetches, gradient=True)
    names = [each.name for each in program.arguments]
    constant, ignored = (
        _left_out(rng, names),
        _left_out(rng, names) + ("result",) * (rng.random() < 0.3),
    )
    order = 2 if _has_second_order(program) and rng.random() < 0.6 else 1
    cases = (program.case(rng, budget, 2 * (rng.random() > 0.03), long) for budget, long in runs)
    return [
        GradientCase(
            x.source, x.arguments, x.sizes, x.seed, False, x.wraps, constant, ignored, order
        )
        for x in cases
    ]
