"""Holds a gradient to finite differences, which share no rule with it.

Differences along a direction `v` give the slope `J v` of every output. A vector-Jacobian product
gives `u J` for a cotangent `u`. So both give `u J v`. An output whose slope is in doubt, as at a
kink, gets a cotangent of zero, and the others are still checked.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_conformance.oracle.compare import ConformanceError, Score, expect

Named: TypeAlias = Mapping[str, NDArray[Any]]
Function: TypeAlias = Callable[[Named], Named]

_DOUBT = 1 / 16  # of the tolerance, which an output's own error may take


class Slope(NamedTuple):
    """Of each element of an output, with an estimate of its error."""

    value: NDArray[Any]
    error: NDArray[Any]


def tolerance_for(dtype: Any) -> float:
    """A gradient may lose half its digits."""
    return math.sqrt(np.finfo(dtype).eps)


@attrs.frozen
class Differences:
    """Of `function` around `point`, where its outputs are `centre`. It rounds to `precision`."""

    function: Function
    point: Named
    centre: Named
    precision: Any

    def along(self, direction: Named, finer: float = 1) -> dict[str, Slope]:
        """The mean of two one-sided differences of second order, which part at a kink or a jump."""

        def rises(by: float) -> Named:
            moved = {name: np.array(each) for name, each in self.point.items()}
            for name, each in direction.items():
                moved[name] += by * each.astype(moved[name].dtype)
            found = self.function(moved)
            return {
                name: found[name] - x
                if name in found and found[name].shape == x.shape
                else x * np.nan
                for name, x in self.centre.items()
            }

        def one_sided(step: float) -> Named:
            near, far = rises(step), rises(2 * step)
            return {name: (4 * near[name] - far[name]) / (2 * step) for name in near}

        step = (
            float(np.finfo(self.precision).eps) ** (1 / 3) / finer
        )  # truncation balances rounding
        with np.errstate(all="ignore"):
            ahead, behind = one_sided(step), one_sided(-step)
            return {n: Slope((ahead[n] + behind[n]) / 2, abs(ahead[n] - behind[n])) for n in ahead}

    def carefully_along(self, direction: Named) -> dict[str, Slope]:
        """With a second step, since the two sides may round alike by chance."""
        first, second = self.along(direction), self.along(direction, finer=3)
        with np.errstate(all="ignore"):
            return {
                name: Slope(value, error + abs(value - second[name].value))
                for name, (value, error) in first.items()
            }


def _norm(terms: list[NDArray[Any]]) -> float:
    return float(np.sqrt(sum(np.square(each, dtype=np.longdouble).sum() for each in terms)))


@attrs.frozen
class Probe:
    """The slopes along one random direction. `tolerance` is relative."""

    differences: Differences
    direction: Named
    slopes: Mapping[str, Slope]
    tolerance: float

    @classmethod
    def drawn(cls, differences: Differences, tolerance: float, rng: np.random.Generator) -> "Probe":
        direction = {n: rng.standard_normal(x.shape) for n, x in differences.point.items()}
        return cls(differences, direction, differences.along(direction), tolerance)

    def _size(self, name: str) -> NDArray[Any]:
        return np.asarray(1 + abs(self.differences.centre[name]) + abs(self.slopes[name].value))

    def is_sure(self, name: str, got: NDArray[Any] | None = None) -> NDArray[np.bool_]:
        """For each element of an output, which is `got` on the device.

        One that is far from the oracle's own is ill-conditioned, or has taken another branch.
        """
        error, centre = self.slopes[name].error, self.differences.centre[name]
        with np.errstate(all="ignore"):
            error = error if got is None else np.maximum(error, abs(got - centre))
            return np.asarray(error < _DOUBT * self.tolerance * self._size(name))

    def cotangent(self, name: str, got: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """It is smaller where the output is large, which would hide the others."""
        weights = rng.standard_normal(got.shape) / self._size(name)
        return np.where(self.is_sure(name, got), weights, 0).astype(got.dtype)

    def miss(self, cotangents: Named, gradients: Named) -> tuple[float, str]:
        """As a share of what is allowed, and in words."""
        terms, errors, weights = [], [], []
        for name, each in cotangents.items():
            used, (value, error) = each != 0, self.slopes[name]
            moving = used & (value != 0)
            weights.append(each[moving] * (1 + abs(self.differences.centre[name][moving])))
            terms.append(each[used] * value[used])
            errors.append(each[used] * error[used])
        with np.errstate(all="ignore"):
            found = sum(np.sum(gradients[name] * each) for name, each in self.direction.items())
            wanted = sum(map(np.sum, terms))
            radius = self.tolerance * (1 + _norm(terms) + _DOUBT * _norm(weights)) + 4 * _norm(
                errors
            )
            share = abs(found - wanted) / radius if np.isfinite(found) else np.inf
        return float(share), f"{found:.9g}, but finite differences give {wanted:.9g} ± {radius:.1g}"

    def with_conditioning(self, rng: np.random.Generator) -> "Probe":
        """A slope is in doubt too if it moves when the inputs do by one rounding on the device."""
        old, rounding = self.differences, self.tolerance**2
        point = {n: x * (1 + rounding * rng.standard_normal(x.shape)) for n, x in old.point.items()}
        if (centre := old.function(point)).keys() != old.centre.keys():
            return self
        near = attrs.evolve(old, point=point, centre=centre).along(self.direction)
        with np.errstate(all="ignore"):
            slopes = {
                name: Slope(value, np.maximum(error, abs(value - near[name].value)))
                for name, (value, error) in self.slopes.items()
                if near[name].value.shape == value.shape
            }
        return attrs.evolve(self, slopes={**self.slopes, **slopes})

    def of_only(self, *names: str) -> "Probe":
        """With only these inputs moved, and a better estimate of its errors."""
        direction = {name: self.direction[name] for name in names}
        slopes = self.differences.carefully_along(direction)
        return attrs.evolve(self, direction=direction, slopes=slopes)

    def check(self, what: str, cotangents: Named, gradients: Named) -> None:
        """A failure names the input that is furthest out."""
        for name, point in self.differences.point.items():
            shape = gradients[name].shape
            expect(shape == point.shape, f"{what}: d{name} has shape {shape}, not {point.shape}")
        given = cotangents, gradients
        if self.miss(*given)[0] > 1 and self.of_only(*self.direction).miss(*given)[0] > 1:
            (_, text), name = max(
                (self.of_only(name).miss(*given), name) for name in self.direction
            )
            raise ConformanceError(f"{what} is wrong: along a random direction, d{name} is {text}")

    def check_vjp(
        self, what: str, vjp: Function, outputs: Named, rng: np.random.Generator, score: Score
    ) -> None:
        """`vjp` goes from cotangents to gradients. `outputs` are as the device computes them."""
        cotangents = {name: self.cotangent(name, got, rng) for name, got in outputs.items()}
        gradients = vjp(cotangents)
        total = sum(each.size for each in outputs.values())
        decided = sum(int(np.count_nonzero(each)) for each in cotangents.values())
        if decided < total and not all(np.isfinite(each).all() for each in gradients.values()):
            decided = 0  # an output that overflows may spoil it, even with a cotangent of zero
        else:
            self.check(what, cotangents, gradients)
        score.decided += decided
        score.undecided += total - decided
