"""Gradient descent with momentum and regularisation."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, function, kernel, parallel, sign
from accel_sdk.unit.execute.records import steps_of
from accel_sdk.units.common import Host, Results, Shape, Steps, as_float, given, widened


@function
def scaled(value, factor):
    return value if factor is None else value * factor[()]


@kernel
def descend(
    value, gradient, velocity, store, totals, rate_factor, gradient_factor,
    rate, decay, l1, momentum, orthogonality, accumulate: Const, apply: Const, decoupled: Const,
):  # fmt: skip
    for i in parallel(value.shape):
        slope, pull = scaled(gradient[i], gradient_factor), 0.0
        if decay * (1 - l1) != 0:
            pull += decay * (1 - l1) * value[i]
        if decay * l1 != 0:
            pull += decay * l1 / 2 * sign(value[i])
        if decay != 0 and not decoupled:
            slope += pull
        if totals is not None:
            slope += orthogonality / value.shape[0] * (totals[i[1:]] - value[i])
        step = -scaled(rate, rate_factor) * slope
        if accumulate == "store":
            store[i] = step
        elif accumulate == "add":
            store[i] += step
        elif accumulate == "flush":
            step += store[i]
            store[i] = 0
        velocity[i] = step + momentum * velocity[i]
        if apply:
            value[i] += velocity[i] - scaled(rate, rate_factor) * pull if decoupled else velocity[i]


@kernel
def sum_neurons(weights, totals):
    for i in parallel(totals.shape):
        totals[i] = sum(weights[n, i] for n in range(weights.shape[0]))


def like_bias(unit: "Optimizer") -> Shape | None:
    if unit.dbias is None and given(unit, "bias"):
        raise accel.ArgumentError(f"{unit.name} was given a `bias` to update, but no `dbias`")
    return None if unit.dbias is None else unit.dbias.shape


@accel.define
class Optimizer(accel.Unit):
    """Updates `weights` from `dweights`, and `bias` from `dbias` if that is given."""

    dweights: accel.Array = accel.input("...")
    dbias: accel.OptionalArray = accel.input("N", "dweights", optional=True)
    rate_factor: accel.OptionalArray = accel.input("", optional=True)
    gradient_factor: accel.OptionalArray = accel.input("", optional=True)
    weights: accel.Array = accel.state("...")
    bias: accel.Array = accel.state(like_bias)

    def _parts(self, *settings: str) -> Iterator[tuple[str, list[float]]]:
        """The name of each array to update, and the values that these settings have for it."""
        yield "weights", [as_float(getattr(self, name)) for name in settings]
        if self.dbias is not None:
            pairs = ((getattr(self, f"bias_{name}"), getattr(self, name)) for name in settings)
            yield "bias", [as_float(shared if own is None else own) for own, shared in pairs]

    def on_init(self) -> None:
        """A subclass inherits the ports for the factors, and must not ignore them unnoticed."""
        for name in "rate_factor", "gradient_factor":
            factor = getattr(self, name)
            if factor is not None and not any(factor.layout in s.reads for s in steps_of(self)):
                raise accel.UsageError(
                    f"the steps of {type(self).__name__} do not read its `{name}`, "
                    f"so {factor.label} would have no effect"
                )

    def _factors(self) -> tuple[accel.Array | None, accel.Array | None]:
        return self.rate_factor, self.gradient_factor


@accel.define
class GradientDescent(Optimizer):
    """Stochastic gradient descent. Each run updates `weights`, and `bias` too if `dbias` is given.

        step = -rate * (dweights + decay * ((1 - l1) * weights + l1 / 2 * sign(weights))
                        + orthogonality / neurons * (sum of weights over neurons - weights))
        velocity = step + momentum * velocity
        weights += velocity

    - `rate`: the learning rate.
    - `momentum`: how much of the last update carries over.
    - `decay`: weight decay. It is on by default.
    - `l1`: the kind of decay, from 0 for L2 to 1 for L1.
    - `decoupled`: if True, the decay bypasses the velocity, and goes straight to the weights.
    - `orthogonality`: pushes the neurons' weights apart. It does not apply to the bias.
    - `transposed`: if True, the neurons are the last axis of `weights` instead of the first.
    - `bias_rate`, `bias_decay`, `bias_l1`, `bias_momentum`: the same for the bias. None means the
      weights' setting.
    - `accumulate`: sums steps over batches. Before the velocity is updated, "store" saves the step,
      "add" adds it to what is saved, and "flush" adds what is saved to the step, and clears it.
    - `apply`: if False, the weights are left as they are.
    - `rate_factor`, `gradient_factor`: optional scalars that multiply the rates and the gradients,
      such as the `y` of a `Schedule` and of `ClipGradients`.
    """

    rate: float = 0.01
    decay: float = 5e-5
    l1: float = 0.0
    momentum: float = 0.0
    orthogonality: float = 0.0
    bias_rate: float | None = None
    bias_decay: float | None = 0.0
    bias_l1: float | None = None
    bias_momentum: float | None = None
    accumulate: Literal["none", "store", "add", "flush"] = "none"
    apply: bool = True
    transposed: bool = False
    decoupled: bool = False
    weights_velocity: accel.Array = accel.state("...")
    bias_velocity: accel.Array = accel.state(like_bias)
    weights_store: accel.Array = accel.state(
        lambda unit: None if unit.accumulate == "none" else unit.dweights.shape
    )
    bias_store: accel.Array = accel.state(
        lambda unit: None if unit.accumulate == "none" else like_bias(unit)
    )

    def _decorrelates(self, name: str) -> bool:
        return name == "weights" and bool(self.orthogonality) and self.weights.size > 1

    def steps(self) -> Steps:
        for name, settings in self._parts("rate", "decay", "l1", "momentum"):
            arrays = [getattr(self, port) for port in (name, f"d{name}", f"{name}_velocity")]
            arrays.append(None if self.accumulate == "none" else getattr(self, f"{name}_store"))
            totals = None
            if self._decorrelates(name):
                arrays = [a.T if self.transposed and a is not None else a for a in arrays]
                totals = self.scratch(arrays[0].shape[1:], widened(self.weights))
                yield sum_neurons.bind(arrays[0], totals)
            modes = as_float(self.orthogonality), self.accumulate, self.apply, self.decoupled
            yield descend.bind(*arrays, totals, *self._factors(), *settings, *modes)

    def reference(self, **ports: Host) -> Results:
        results = {}
        for name, (rate, decay, l1, momentum) in self._parts("rate", "decay", "l1", "momentum"):
            value, pace = ports[name], rate * ports.get("rate_factor", 1)
            pull = decay * ((1 - l1) * value + l1 / 2 * np.sign(value))
            slope = ports[f"d{name}"] * ports.get("gradient_factor", 1)
            slope = slope if self.decoupled else slope + pull
            if self._decorrelates(name):
                axis = -1 if self.transposed else 0
                others = value.sum(axis, keepdims=True) - value
                slope += self.orthogonality / value.shape[axis] * others
            step = -pace * slope
            if self.accumulate != "none":
                total = step + ports[f"{name}_store"]
                stored = {"store": step, "add": total, "flush": np.zeros_like(step)}
                results[f"{name}_store"] = stored[self.accumulate]
                step = total if self.accumulate == "flush" else step
            results[f"{name}_velocity"] = velocity = step + momentum * ports[f"{name}_velocity"]
            change = velocity - pace * pull if self.decoupled else velocity
            results[name] = value + change if self.apply else value
        return results
