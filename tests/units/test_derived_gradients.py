"""Each hand-written gradient unit is an oracle for the one that is derived from the steps."""

import itertools

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from units.layers import normal, ran

ROWS, OTHER, IMAGES = (
    np.float64(normal(*s, seed=n)) for n, s in enumerate([(3, 4), (3, 4), (2, 6, 5, 2)])
)
FUNCTIONS = ["relu", "softplus", "sigmoid", "tanh", "scaled_tanh"]
LAYERS = [
    {"activation": None, "use_bias": False},
    {"activation": "relu", "use_bias": True, "transposed": True},
    {"activation": "tanh", "use_bias": True},
]
WINDOWS = [
    {"size": 3},
    {"size": (2, 3), "stride": (2, 1), "padding": ((1, 0), (2, 1))},
    {"size": 2, "stride": 3, "padding": 1},
]
POOLS = [{}, {"size": 3, "stride": 2}, {"size": (1, 2), "stride": (2, 3)}]
CASES = {
    units.Activation: [{"x": ROWS, "function": name} for name in FUNCTIONS],
    units.Add: [{"a": ROWS, "b": OTHER}],
    units.AvgPool2D: [{"x": IMAGES, **pool} for pool in POOLS],
    units.BlendColumns: [
        {"x": IMAGES},
        {"x": ROWS, "alpha": 2.0, "beta": 0.5, "input_offset": 1, "output_offset": 2, "length": 2},
    ],
    units.Concat: [{"inputs": [ROWS]}, {"inputs": [ROWS, OTHER[:, :1], OTHER]}],
    units.Conv2D: [
        {"x": IMAGES, "filters": 3, **a, **b} for a, b in zip(LAYERS, WINDOWS, strict=True)
    ],
    units.ConvTranspose2D: [
        {"x": IMAGES, "channels": 3, "overlap": overlap, **a, **b}
        for a, b, overlap in zip(LAYERS, WINDOWS, ["mean", "mean", "sum"], strict=True)
    ],
    units.Copy: [{"x": ROWS}],
    units.Dense: [
        *({"x": ROWS, "features": 2, **layer} for layer in LAYERS),
        {"x": IMAGES, "features": (2, 3), "batch_axes": 2, "activation": "sigmoid"},
    ],
    units.Dropout: [{"x": IMAGES, **each} for each in ({}, {"rate": 1.0}, {"training": False})],
    units.MaxPool2D: [
        {"x": x, **pool} for x, pool in itertools.product([IMAGES, IMAGES.round()], POOLS)
    ],
    units.Multiply: [{"a": ROWS, "b": OTHER}],
    units.Normalize: [{"x": ROWS, "mean": OTHER[0], "scale": OTHER[1]}],
    units.Softmax: [{"x": ROWS}, {"x": IMAGES}],
}


def outputs(unit):
    for name, port in unit.ports().items():
        for n, array in enumerate(getattr(unit, name) if port.many else [getattr(unit, name)]):
            if port.role == "output" and array.placement is not None:
                yield (name, n), array.numpy()


def test_every_gradient_unit_is_among_the_cases():
    names = {name.removesuffix("Gradient") for name in units.__all__ if name.endswith("Gradient")}
    assert names == {cls.__name__ for cls in CASES}
    assert len(names) == 14


@pytest.mark.parametrize(
    ("cls", "keywords"),
    [pytest.param(c, k, id=f"{c.__name__}-{n}") for c in CASES for n, k in enumerate(CASES[c])],
)
def test_the_derived_gradient_agrees_with_the_hand_written_one(cls, keywords):
    unit = ran(cls(**keywords), times=2)
    dy = np.float64(normal(*unit.y.shape, seed=5))
    written = dict(outputs(ran(unit.backward(dy))))
    derived = dict(outputs(ran(accel.Unit.backward(unit, dy))))
    assert written
    for key, wanted in written.items():
        assert derived[key] == pytest.approx(wanted, rel=1e-9, abs=1e-12), key
