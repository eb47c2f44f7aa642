import functools
import weakref

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from toys import Scale, normal


def training():
    dense = units.Dense(name="fc", x=normal(4, 3), features=2)
    loss = units.MeanSquaredError(x=dense.y, targets=normal(4, 2))
    return accel.Workflow([dense, loss, *units.backpropagate([dense], loss)])


@pytest.mark.parametrize(
    ("make", "name", "value", "meant"),
    [
        (units.GradientDescent, "lr", 0.5, "rate"),
        (units.GradientDescent, "LR", 1, "rate"),
        (units.GradientDescent, "learningRate", 0.5, "rate"),
        (units.GradientDescent, "weight_decay", 0.5, "decay"),
        (units.GradientDescent, "mom", 0.5, "momentum"),
        (units.Adam, "learning_rate", np.float32(0.5), "rate"),
        (units.Adam, "eps", 0.5, "epsilon"),
        (units.Dropout, "p", 0.5, "rate"),
        (units.Dropout, "dropout_rate", 0.5, "rate"),
        (units.MaxPool2D, "kernel_size", 3, "size"),
        (units.BatchLoader, "bs", 3, "batch_size"),
        (Scale, "gain_factor", 3, "gain"),
        (training, "rate", 0.5, "gradient_descent.rate"),
        (training, "lr", 0.5, "gradient_descent.rate"),
        (training, "momentun", 0.5, "gradient_descent.momentum"),
        (training, "targets", normal(4, 2), "mean_squared_error.targets"),
        (lambda: accel.Workflow([training()]), "rate", 1, "workflow.gradient_descent.rate"),
    ],
)
def test_a_name_that_stands_for_a_setting_warns_and_is_kept(make, name, value, meant):
    unit = make()
    with pytest.warns(UserWarning, match=f"no setting `{name}`.* mean `{meant}`") as caught:
        setattr(unit, name, value)
    assert caught[0].filename == __file__
    assert getattr(unit, name) is value


@pytest.mark.parametrize("make", [units.GradientDescent, units.Dropout, Scale, training])
def test_attributes_of_a_users_own_are_quiet(make):
    unit = make()
    own = {
        "label": "a",
        "history": [],
        "initial_rate": 0.5,
        "error_rate": 0.1,
        "epoch": 3,
        "lr": min,
    }
    for name, value in (own | {"calls": 0, "tag": 1, "loss": 0.5, "accuracy": 0.9}).items():
        setattr(unit, name, value)
        assert getattr(unit, name) is value


def test_a_handle_on_a_units_input_is_quiet():
    flow = training()
    flow.x = flow["fc"].x
    assert flow.x is flow["fc"].x


def test_names_that_a_class_itself_uses_are_quiet():
    class Scheduled(units.GradientDescent):
        def on_init(self):
            self.wd = self.decay

        def on_run(self):
            self.rate = self.lr / 2

    unit = Scheduled(dweights=normal(2)).init("numpy")
    unit.lr = 0.5
    unit.run()
    assert unit.rate == 0.25


@pytest.mark.parametrize(
    "member",
    [
        lambda self: sum(self.lr * k for k in (1, 2)),
        functools.cached_property(lambda self: self.lr),
        functools.wraps(len)(lambda self: self.lr),
    ],
    ids=["generator", "cached property", "wrapper of a builtin"],
)
def test_names_are_quiet_wherever_in_the_class_they_are_used(member):
    unit = type("Scheduled", (units.GradientDescent,), {"member": member})()
    unit.lr = 0.5
    assert unit.lr == 0.5


def test_an_own_attribute_does_not_keep_the_callers_arrays_alive():
    unit, data = Scale(), normal(2)
    alive = weakref.ref(data)
    unit.tag = 1
    del data
    assert alive() is None


def test_a_keyword_from_another_library_is_translated():
    with pytest.raises(accel.ArgumentError, match="did you mean `rate`"):
        units.Adam(lr=0.1)
