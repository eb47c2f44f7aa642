"""The restricted Boltzmann machine."""

import math
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import flat_index, kernel, parallel, random_uniform, square
from accel_sdk.units.activation import finish_layer
from accel_sdk.units.common import Filling, Host, Results, Shape, Steps, as_rows, fill, rows
from accel_sdk.units.random import counters_from, uniforms


@kernel
def sample_bernoulli(chances, y, counter, seed):
    start = counter[()]
    for i in parallel(y.shape):
        y[i] = random_uniform(seed, start + flat_index(i, y.shape)) < chances[i]
    counter[()] = start + y.size


@kernel
def mean_difference(a, b, y):
    for j in parallel(len(y)):
        y[j] = sum(a[i, j] - b[i, j] for i in range(len(a))) / max(len(a), 1)


@kernel
def mean_square_difference(a, b, y):
    y[()] = sum(square(a[i] - b[i]) for i in parallel(a.shape)) / max(a.size, 1)


@kernel
def descend(parameter, gradient, rate):
    for i in parallel(parameter.shape):
        parameter[i] -= rate * gradient[i]


def _first_weights(unit: "ContrastiveDivergence", shape: Shape, rng: np.random.Generator) -> Host:
    return fill(unit.filling, unit.scale, shape, rng)


@accel.define
class ContrastiveDivergence(accel.Unit):
    """A restricted Boltzmann machine. Each run trains it on one batch, by contrastive divergence.

    The hidden probabilities are `y = sigmoid(v0 @ weights.T + hidden_bias)`, where `v0` comes from
    `x`. Gibbs sampling then leads to binary visible values `v1`, and their hidden probabilities
    `h1`. The gradient is `dweights = (h1.T @ v1 - y.T @ v0) / B`, and likewise for the biases.

    - `features`: the number of hidden units.
    - `k`: the number of rounds of Gibbs sampling.
    - `binarize`: if True, `x` holds probabilities, and a binary `v0` is drawn. Else `v0` is `x`.
    - `apply`, `rate`: if `apply`, each parameter moves by `-rate` times its gradient. Turn it off
      to give the gradients to an optimiser.
    - `filling`, `scale`: how the weights start, as for `Dense`. The biases start at zero.
    - `seed`, `counter`: the stream of random numbers, as for `Uniform`.

    `reconstruction` has the first round's visible probabilities, and `error` is their mean squared
    difference from `v0`.
    """

    features: int = attrs.field(validator=attrs.validators.gt(0))
    k: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    rate: float = 0.001
    binarize: bool = True
    apply: bool = True
    filling: Filling = "uniform"
    scale: float = 0.05
    seed: int | None = None
    x: accel.Array = accel.input("B ...", within=(0, 1))
    y: accel.Array = accel.output("B features")
    reconstruction: accel.Array = accel.output("B ...")
    error: accel.Array = accel.output("")
    dweights: accel.Array = accel.output("features visible")
    dvisible_bias: accel.Array = accel.output("visible")
    dhidden_bias: accel.Array = accel.output("features")
    weights: accel.Array = accel.parameter("features visible", init=_first_weights)
    visible_bias: accel.Array = accel.parameter("visible")
    hidden_bias: accel.Array = accel.parameter("features")
    counter: accel.Array = accel.state("", np.uint64)

    @property
    def visible(self) -> int:
        """The number of values in a sample."""
        return math.prod(self.x.shape[1:])

    def _sample(self, chances: accel.Array, y: accel.Array) -> accel.Step:
        return sample_bernoulli.bind(chances, y, self.counter, np.uint64(self.random_seed))

    def _hidden_given(self, visible: accel.Array, hidden: accel.Array) -> Steps:
        yield accel.matmul.bind(visible, self.weights.T, hidden)
        yield finish_layer.bind(hidden, self.hidden_bias, "sigmoid")

    def _visible_given(self, hidden: accel.Array, visible: accel.Array) -> Steps:
        yield accel.matmul.bind(hidden, self.weights, visible)
        yield finish_layer.bind(visible, self.visible_bias, "sigmoid")

    def steps(self) -> Steps:
        v0 = x = yield from rows(self, self.x)
        if self.binarize:
            yield self._sample(x, v0 := self.scratch(x.shape, x.dtype))
        v1, h1, drawn = (self.scratch(like.shape, x.dtype) for like in (x, self.y, self.y))

        def gibbs(hidden: accel.Array, visible: accel.Array) -> Steps:
            yield self._sample(hidden, drawn)
            yield from self._visible_given(drawn, visible)
            yield self._sample(visible, v1)
            yield from self._hidden_given(v1, h1)

        yield from self._hidden_given(v0, self.y)
        yield from gibbs(self.y, as_rows(self.reconstruction))
        if self.k > 1:
            yield accel.repeat(self.k - 1, *gibbs(h1, v1))
        yield mean_square_difference.bind(as_rows(self.reconstruction), v0, self.error)

        share = 1 / max(len(x), 1)
        yield accel.matmul.bind(h1.T, v1, self.dweights, share)
        yield accel.matmul.bind(self.y.T, v0, self.dweights, -share, 1)
        yield mean_difference.bind(v1, v0, self.dvisible_bias)
        yield mean_difference.bind(h1, self.y, self.dhidden_bias)
        if self.apply:
            yield descend.bind(self.weights, self.dweights, self.rate)
            yield descend.bind(self.visible_bias, self.dvisible_bias, self.rate)
            yield descend.bind(self.hidden_bias, self.dhidden_bias, self.rate)

    def reference(self, x: Host, counter: Host, **parameters: Host) -> Results:
        weights, at, count = parameters["weights"], int(counter), max(len(x), 1)

        def draw(chances: Host) -> Host:
            nonlocal at
            u = uniforms(self.random_seed, counters_from(at, chances.size)).reshape(chances.shape)
            at = (at + chances.size) % 2**64
            return np.asarray(u < chances, chances.dtype)

        def up(v: Host) -> Any:
            return 1 / (1 + np.exp(-(v @ weights.T + parameters["hidden_bias"])))

        def down(h: Host) -> Any:
            return 1 / (1 + np.exp(-(h @ weights + parameters["visible_bias"])))

        flat = x.reshape(len(x), self.visible)
        v1 = v0 = draw(flat) if self.binarize else flat
        h1 = h0 = up(v0)
        chances = []
        for _ in range(self.k):
            chances.append(down(draw(h1)))
            h1 = up(v1 := draw(chances[-1]))
        results = {
            "y": h0,
            "reconstruction": chances[0].reshape(x.shape),
            "error": np.square(chances[0] - v0).sum() / max(x.size, 1),
            "dweights": (h1.T @ v1 - h0.T @ v0) / count,
            "dvisible_bias": (v1 - v0).sum(0) / count,
            "dhidden_bias": (h1 - h0).sum(0) / count,
            "counter": np.array(at, np.uint64),
        }
        for name, value in parameters.items():
            results[name] = value - self.rate * results[f"d{name}"] if self.apply else value
        return results
