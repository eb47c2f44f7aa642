"""Holds a unit's `backward`, its own or the derived one, to finite differences of the unit."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.unit_examples import arrays_at, by_port, settings_of, steps_of
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import ConformanceError, Score, element, expect

_PROBES = 3  # elements of each port
_REFUSALS = (accel.UsageError, accel.KernelError, accel.DTypeError, accel.StateError)


def has_own_backward(unit: accel.Unit) -> bool:
    backward: object = unit.backward  # which may be a field
    return callable(backward) and getattr(backward, "__func__", None) is not accel.Unit.backward


def _rebuilt(unit: accel.Unit, precision: type | None, rng: np.random.Generator) -> Any:
    """The unit on numpy, with fresh floats: a drawn zero or tie would sit on a kink."""
    settings, hosts = {name: getattr(unit, name) for name in settings_of(type(unit))}, {}
    for label, array in arrays_at(unit, "input", "state", "parameter"):
        name, host = label.partition("[")[0], array.numpy()
        if host.dtype.kind == "f":
            host = host.astype(precision or host.dtype)
            if unit.ports()[name].role != "state":
                host = values.filled("normal", host.shape, host.dtype, rng, unit.valid_range(name))
        hosts[label] = host
    return type(unit)(name=unit.name, **settings, **by_port(hosts)).init("numpy")


def _floats(unit: accel.Unit, *roles: str) -> dict[str, accel.Array]:
    return {label: array for label, array in arrays_at(unit, *roles) if array.dtype.kind == "f"}


def _outputs(unit: accel.Unit) -> dict[str, accel.Array]:
    """With `y` first, even if it is state."""
    main = {
        label: array for label, array in _floats(unit, "output", "state").items() if label == "y"
    }
    return main | _floats(unit, "output")


class _Differences:
    """A copy of a unit that has run, with a random cotangent for some of its outputs."""

    def __init__(self, original: accel.Unit, rng: np.random.Generator, count: int | None) -> None:
        try:
            start = _rebuilt(original, np.float64, rng)
        except accel.DTypeError:
            start = _rebuilt(original, None, rng)
        self.unit, self.state, self.rng = start.clone(), start.state_dict(), rng
        self.hosts = {label: a.numpy() for label, a in arrays_at(start, "input", "parameter")}
        self.unit.run()
        self.outputs = dict([*_outputs(self.unit).items()][:count])
        self.cotangents = {
            f"d{label}": rng.standard_normal(y.shape).astype(y.dtype)
            for label, y in self.outputs.items()
        }
        self._centre = self._terms()

    def _terms(self) -> Host:
        pairs = zip(self.outputs.values(), self.cotangents.values(), strict=True)
        return np.concatenate([np.ravel(y.numpy().astype(np.float64) * dy) for y, dy in pairs])

    def _slope(self, array: accel.Array, host: Host, at: tuple[int, ...], step: float) -> float:
        moved = host.copy()
        moved[at] += step
        self.unit.load_state_dict(self.state)
        array[...] = moved
        self.unit.run()
        array[...] = host
        return float((self._terms() - self._centre).sum() / (moved[at] - host[at]))

    def _bounds(
        self, array: accel.Array, host: Host, at: tuple[int, ...], eps: float
    ) -> tuple[float, float]:
        """A slope, and how far from it the true one may be."""
        # This step balances truncation against rounding. The slope lies between the one-sided
        # differences but for a term of that order, unless it bends both ways within a step.
        step = eps ** (1 / 3)
        ahead, behind = (self._slope(array, host, at, h) for h in (step, -step))
        slope = (ahead + behind) / 2
        return slope, abs(ahead - behind) + step * (abs(slope) + np.abs(self._centre).sum() + step)

    def compare(self, gradients: Mapping[str, Host], score: Score, hidden: Sequence[Any]) -> None:
        """`hidden` are dtypes in which the unit may compute, though its ports are wider."""
        name = type(self.unit).__name__
        for label, array in arrays_at(self.unit, "input", "parameter"):
            if (gradient := gradients.get(f"d{label}")) is None:
                continue
            host = self.hosts[label]
            expect(
                gradient.shape == host.shape,
                f"{name}: d{label} has shape {gradient.shape}, but {label} has {host.shape}",
            )
            if host.dtype.kind != "f":
                continue
            dtypes = host.dtype, *(y.dtype for y in self.outputs.values())
            eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)
            coarser = sorted({e for each in hidden if (e := float(np.finfo(each).eps)) > eps})
            # The last element is the first that a loop which stops short leaves out.
            probes = [*self.rng.permutation(host.size)[: _PROBES - 1], *range(host.size)[-1:]]
            for flat in dict.fromkeys(probes):
                at = tuple(map(int, np.unravel_index(flat, host.shape)))
                for each in (eps, *coarser):
                    slope, radius = self._bounds(array, host, at, each)
                    if not np.isfinite(radius) or abs(gradient[at] - slope) <= radius:
                        score.decided += bool(np.isfinite(radius))
                        score.undecided += not np.isfinite(radius)
                        break
                else:
                    raise ConformanceError(
                        f"the gradient of {name} is wrong: {element(f'd{label}', at)} is "
                        f"{gradient[at]:.6g}, but finite differences give "
                        f"{slope:.6g} ± {radius:.1g}"
                    )


def _results(backward: accel.Unit) -> dict[str, Host]:
    backward.init("numpy").run()
    return {label: array.numpy() for label, array in arrays_at(backward, "output")}


def _check_own(context: Context, unit: accel.Unit, rng: np.random.Generator) -> None:
    differences = _Differences(unit, rng, count=1)
    (dy,) = differences.cotangents.values()
    gradients = _results(differences.unit.backward(differences.unit.device.array(dy)))
    is_any = any(f"d{label}" in gradients for label in differences.hosts)
    expect(
        is_any,
        f"{type(unit).__name__}.backward gives a unit with no output `dp` for any port `p`, "
        "such as `dx` for `x`",
    )
    differences.compare(gradients, context.score, hidden=())


def _check_derived(context: Context, unit: accel.Unit, rng: np.random.Generator) -> None:
    """Its author has promised no gradient, so only a wrong one is a failure."""
    try:
        with contextlib.suppress(accel.ArgumentError):  # it lacks only a cotangent
            accel.Unit.backward(unit)
        differences = _Differences(unit, rng, count=None)
    except Exception as error:
        return _unsupported(context, error)
    try:
        cotangents = by_port(differences.cotangents)
        gradients = _results(accel.Unit.backward(differences.unit, **cotangents))
    except _REFUSALS as error:
        return _unsupported(context, error)
    # A singular point, such as the root of a point's distance from itself, has no gradient.
    finite = {label: each for label, each in gradients.items() if np.isfinite(each).all()}
    dtypes = {a.dtype for step in steps_of(differences.unit) for a in step.writes}
    hidden = [np.float32, *(dtype for dtype in dtypes if dtype.kind == "f")]
    differences.compare(finite, Score(), hidden)


def _unsupported(context: Context, error: Exception) -> None:
    reason = str(error).partition("\n")[0]
    context.notes.setdefault("gradient", f"its gradient is unsupported: {reason}")


def check_gradients(context: Context, unit: accel.Unit) -> None:
    if _outputs(unit) and _floats(unit, "input", "parameter"):
        check = _check_own if has_own_backward(unit) else _check_derived
        check(context, unit, np.random.default_rng(0))
