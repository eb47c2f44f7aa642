"""`as_unit` makes a unit of a kernel that returns its results."""

import pickle

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk import units
from accel_sdk.lang import Const, kernel

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@accel.as_unit
@kernel
def leaky_relu(x, slope=0.1):
    """Keeps a little of what is negative."""
    return np.where(x > 0, x, slope * x)


@kernel
def affine(x, weights, shift):
    return x @ weights + shift


@kernel
def moments(x, axis: Const, extra=None):
    return x.mean(axis), x.var() if extra is None else x.var() + extra.sum()


def ran(unit, device):
    unit.init(device).run()
    return unit


def test_parameters_become_ports_and_settings(device):
    unit = ran(leaky_relu(x=X - 2), device)
    assert type(unit).__name__ == "leaky_relu"
    assert unit.name == "leaky_relu"
    assert type(unit).__doc__ == "Keeps a little of what is negative."
    np.testing.assert_allclose(unit.y.numpy(), [[-0.2, -0.1, 0], [1, 2, 3]])
    unit.slope, unit.x = 2.0, np.float32([-1, 1, 5])
    unit.run()
    assert unit.y.numpy().tolist() == [-2, 1, 5]


def test_it_passes_conformance_with_its_gradient():
    check_unit(leaky_relu, device="numpy")


@accel.as_unit(parameters=["gain"])
def mish(x, gain):
    return gain * x * np.tanh(np.log1p(np.exp(x))) / x.mean(0)


def test_a_trainable_number_keeps_the_dtype_and_float16_passes_its_check():
    assert ran(mish(x=X, gain=1.0), "numpy").y.dtype == np.float32
    check_unit(mish(x=np.float16([[-1, 0.3], [0.7, 2]]), gain=0.1), device="numpy")


def test_a_number_makes_a_setting_and_keeps_the_arrays_dtype(device):
    cls = accel.as_unit(affine)
    unit = ran(cls(x=X, weights=X.T, shift=0.5), device)
    assert isinstance(unit, cls)
    assert "shift" not in unit.ports()
    assert unit.shift == 0.5
    assert unit.y.dtype == np.float32
    assert unit.y.numpy().tolist() == (X @ X.T + 0.5).tolist()
    assert ran(cls(x=X, weights=X.T, shift=X[:, 0]), device).y.numpy()[0].tolist() == [5, 17]


def test_several_results_a_constant_and_an_optional_input(device):
    cls = accel.as_unit(moments, outputs=("mean", "spread"))
    unit = ran(cls(x=X, axis=1), device)
    assert unit.mean.numpy().tolist() == [1, 4]
    assert unit.spread.shape == ()
    assert float(ran(cls(x=X, axis=0, extra=X), device).spread) == pytest.approx(X.var() + 15)


def test_it_learns_as_a_layer(device):
    cls = accel.as_unit(affine, parameters=("weights", "shift"))
    layer = cls(weights=np.zeros((3, 1), np.float32), shift=np.zeros(1, np.float32))
    net = units.Sequential([leaky_relu(), layer], x=X / 5)
    loss = units.MeanSquaredError(x=net.y, targets=np.float32([[1], [2]]))
    accel.Workflow([net, loss, *units.backpropagate(net, loss, rate=0.3)]).init(device).run(300)
    assert float(loss.loss) < 1e-4


def test_a_workflow_fuses_it(device):
    first = leaky_relu(x=X)
    assert accel.Workflow([first, leaky_relu(x=first.y)]).init(device).launches == 1


@pytest.mark.parametrize(
    "make",
    [lambda: leaky_relu(x=X, slope=3.0), lambda: accel.as_unit(affine)(x=X, weights=X.T, shift=2)],
)
def test_it_pickles_and_clones(make):
    unit = ran(make(), "numpy")
    for twin in pickle.loads(pickle.dumps(unit)), unit.clone():
        twin.y[...] = 0
        twin.run()
        assert type(twin) is type(unit)
        assert twin.y.numpy().tolist() == unit.y.numpy().tolist()


def test_it_pickles_with_its_gradient():
    unit = accel.as_unit(affine)(x=X, weights=X.T, shift=2)
    flow = pickle.loads(pickle.dumps(accel.Workflow([unit, unit.backward(X[:, :2])])))
    flow.init("numpy").run()
    assert flow["affine_gradient"].dx.numpy().tolist() == (X[:, :2] @ X).tolist()


def doubles(x):
    x *= 2
    return x


def stores(x, y):
    y[...] = x


def selects(x):
    return x[x > 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: accel.as_unit(doubles)(x=X).init(), "writes to `x`"),
        (lambda: accel.as_unit(stores), "return its result instead of storing it"),
        (lambda: accel.as_unit(selects)(x=X).init(), "depends on its arrays' contents"),
        (lambda: accel.as_unit(moments)(x=X, axis=0).init(), "for each of `outputs"),
        (lambda: accel.as_unit(affine, parameters="w"), "no parameter `w` to train"),
        (
            lambda: accel.as_unit(affine, parameters="weights")(x=X, shift=1).init(),
            "needs a first value for `weights`",
        ),
    ],
)
def test_misuse_names_its_cause(make, message):
    with pytest.raises(accel.Error, match=message):
        make()


def test_one_binding_gives_the_shapes_and_dtypes_of_all_outputs(device, monkeypatch):
    @kernel
    def halves(x, cut: int = 1):
        return x[:cut] * 2, x[cut:] > 0

    bind, calls = halves.bind, []
    monkeypatch.setattr(halves, "bind", lambda *args: calls.append(args) or bind(*args))
    unit = accel.as_unit(halves, outputs=["y", "z"])(x=np.ones(4, np.float32)).init(device)
    assert len(calls) == 1
    unit.cut = 3
    unit.run()
    assert (unit.y.shape, unit.z.shape, len(calls)) == ((3,), (1,), 2)
