"""Gradient descent with momentum and regularisation."""

from typing import Literal

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, kernel, parallel, sign


@kernel
def descend(
    value,
    gradient,
    velocity,
    store,
    totals,
    rate,
    decay,
    l1,
    momentum,
    orthogonality,
    accumulate: Const,
    apply: Const,
):
    for i in parallel(value.shape):
        slope = gradient[i]
        if decay * (1 - l1) != 0:
            slope += decay * (1 - l1) * value[i]
        if decay * l1 != 0:
            slope += decay * l1 / 2 * sign(value[i])
        if totals is not None:
            slope += orthogonality / value.shape[0] * (totals[i[1:]] - value[i])
        step = -rate * slope
        if accumulate == "store":
            store[i] = step
        elif accumulate == "add":
            store[i] += step
        elif accumulate == "flush":
            step += store[i]
            store[i] = 0
        velocity[i] = step + momentum * velocity[i]
        if apply:
            value[i] += velocity[i]


@kernel
def sum_neurons(weights, totals):
    for i in parallel(totals.shape):
        totals[i] = sum(weights[n, i] for n in range(weights.shape[0]))


def _like_bias(unit):
    return None if unit.dbias is None else unit.dbias.shape


@accel.define
class GradientDescent(accel.Unit):
    """Updates a layer's `weights`, and its `bias` if `dbias` is given.

        step = -rate * (dweights + decay * ((1 - l1) * weights + l1 / 2 * sign(weights))
                        + orthogonality / neurons * (sum of weights over neurons - weights))
        velocity = step + momentum * velocity
        weights += velocity        # if `apply`

    Before the velocity is updated, `accumulate` may "store" the step, "add" it to the store, or
    "flush" the store into it. Neurons are the first axis, or the last if `transposed`. The bias has
    no orthogonality term, and shares the weights' settings wherever its own are None.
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
    dweights: accel.Array = accel.input("N ...")
    dbias: accel.Array | None = accel.input("M", "dweights", optional=True)
    weights: accel.Array = accel.state("N ...")
    bias: accel.Array = accel.state(_like_bias)
    weights_velocity: accel.Array = accel.state("N ...")
    bias_velocity: accel.Array = accel.state(_like_bias)
    weights_store: accel.Array = accel.state(
        lambda u: None if u.accumulate == "none" else u.dweights.shape
    )
    bias_store: accel.Array = accel.state(
        lambda u: None if u.accumulate == "none" else _like_bias(u)
    )

    def _parts(self):
        """The name and the rate, decay, L1 share and momentum of each array to update."""
        shared = self.rate, self.decay, self.l1, self.momentum
        yield "weights", shared
        if self.dbias is not None:
            own = self.bias_rate, self.bias_decay, self.bias_l1, self.bias_momentum
            yield "bias", [a if b is None else b for a, b in zip(shared, own, strict=True)]

    def steps(self):
        for name, settings in self._parts():
            arrays = [getattr(self, port) for port in (name, f"d{name}", f"{name}_velocity")]
            arrays.append(None if self.accumulate == "none" else getattr(self, f"{name}_store"))
            totals = None
            if name == "weights" and self.orthogonality and self.weights.size:
                arrays = [a.T if self.transposed and a is not None else a for a in arrays]
                totals = self.scratch(arrays[0].shape[1:], arrays[0].dtype)
                yield sum_neurons.bind(arrays[0], totals)
            scalars = map(float, (*settings, self.orthogonality))
            yield descend.bind(*arrays, totals, *scalars, self.accumulate, self.apply)

    def reference(self, **ports):
        results = {}
        for name, (rate, decay, l1, momentum) in self._parts():
            value = ports[name]
            slope = ports[f"d{name}"] + decay * ((1 - l1) * value + l1 / 2 * np.sign(value))
            if name == "weights" and value.size:
                axis = -1 if self.transposed else 0
                slope += (
                    self.orthogonality
                    / value.shape[axis]
                    * (value.sum(axis, keepdims=True) - value)
                )
            step = -rate * slope
            if self.accumulate != "none":
                total = step + ports[f"{name}_store"]
                results[f"{name}_store"] = {
                    "store": step,
                    "add": total,
                    "flush": np.zeros_like(step),
                }[self.accumulate]
                step = total if self.accumulate == "flush" else step
            results[f"{name}_velocity"] = velocity = step + momentum * ports[f"{name}_velocity"]
            results[name] = value + velocity if self.apply else value
        return results
