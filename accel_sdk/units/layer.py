"""What the layers with weights share: a linear map, then a bias, then an activation."""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel
from accel_sdk.units.activation import (
    DERIVATIVES,
    REFERENCES,
    Monotonic,
    Name,
    activation_gradient,
    finish_layer,
    is_monotonic,
)
from accel_sdk.units.common import A, Filling, Host, Shape, Steps, fill, viewed


@kernel
def sum_columns(x, y):
    y[:] = x.sum(0)


@accel.define
class Affine(accel.Unit):
    """The settings that a layer and its gradient unit have in common."""

    activation: Name | None = None
    use_bias: bool = True
    transposed: bool = False


def stored_shape(unit: Affine, neurons: int, *rest: int) -> Shape:
    """The shape of weights that have these axes unless they are `transposed`."""
    return (*rest, neurons) if unit.transposed else (neurons, *rest)


def by_neuron(unit: Affine, weights: A) -> A:
    return weights.transpose(-1, *range(weights.ndim - 1)) if unit.transposed else weights


def host_stored(unit: Affine, weights: Host) -> Host:
    return np.moveaxis(weights, 0, -1) if unit.transposed else weights


@accel.define
class Layer(Affine):
    filling: Filling = "uniform"
    scale: float | None = None
    bias_filling: Filling = "uniform"
    bias_scale: float | None = None
    seed: int | None = None

    def _finish(self, y: accel.Array, bias: accel.Array) -> Steps:
        if self.use_bias or self.activation:
            yield finish_layer.bind(y, bias if self.use_bias else None, self.activation)

    def _gradient(self, cls: "type[LayerGradient]", dy: accel.Array) -> Any:
        """The hand-written unit works from `y`, where the derived one computes the layer again."""
        if not is_monotonic(self.activation):
            return accel.Unit.backward(self, dy)
        return self.derive(cls, dy=dy)

    def _host_finish(self, z: Host, bias: Host | None) -> Host:
        return REFERENCES[self.activation](z + bias if self.use_bias else z)


Limits: TypeAlias = Callable[[Any], tuple[float, float]]
"""A layer's default scale of a uniform filling, and the most that any default scale may be."""


def filling_scale(limits: Limits, unit: Layer) -> float:
    uniform, most = limits(unit)
    default = min(most, uniform / 3 if unit.filling == "gaussian" else uniform)
    return default if unit.scale is None else unit.scale


def first_weights(limits: Limits, unit: Layer, shape: Shape, rng: np.random.Generator) -> Host:
    return fill(unit.filling, filling_scale(limits, unit), shape, rng)


def first_bias(limits: Limits, unit: Layer, shape: Shape, rng: np.random.Generator) -> Host:
    scale = filling_scale(limits, unit) if unit.bias_scale is None else unit.bias_scale
    return fill(unit.bias_filling, scale, shape, rng)


@accel.define
class LayerGradient(Affine):
    activation: Monotonic | None = None
    need_dx: bool = True

    def _delta(
        self, y: accel.Array, dy: accel.Array, dbias: accel.Array
    ) -> Generator[accel.Step, None, accel.Array]:
        """Takes `dy` back through the activation, and sums that into `dbias`."""
        delta = dy
        if self.activation:
            delta = self.scratch(dy.shape, dy.dtype)
            yield activation_gradient.bind(y, dy, delta, self.activation)
        if self.use_bias:
            rows = yield from viewed(self, delta, dy.size // len(dbias), len(dbias))
            yield sum_columns.bind(rows, dbias)
        return delta

    def _host_delta(self, y: Host, dy: Host) -> Host:
        return dy * DERIVATIVES[self.activation](y)
