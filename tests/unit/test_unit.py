from typing import Literal

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.protocols import ArrayProtocol, UnitProtocol
from toys import Count, Roll, Scale, normal, scale


def test_a_unit_copies_an_ndarray_and_links_an_array(device):
    host, shared = np.float32([1, 2]), device.array(np.float32([1, 2]))
    copied, linked = Scale(x=host), Scale(x=shared)
    host[...] = shared[...] = 5
    for unit in (copied, linked):
        unit.init(device).run()
    assert (copied.y.numpy().tolist(), linked.y.numpy().tolist()) == ([2, 4], [10, 10])
    assert isinstance(copied, UnitProtocol)
    assert isinstance(copied.y, ArrayProtocol)


def test_settings_and_inputs_take_effect_at_the_next_run_in_the_same_output(device):
    unit = Scale(x=np.float32([1]))
    y = unit.y
    unit.init(device).run()
    unit.gain, unit.x = 3, np.float32([1, 2, 3])
    assert y.numpy().tolist() == [2]
    unit.run()
    assert unit.y is y
    assert y.numpy().tolist() == [3, 6, 9]


def test_state_is_initialised_once_and_shared_state_never(device):
    first = Count().init(device)
    first.run(times=2)
    first.init()
    second = Count(total=first.total).init()
    second.run()
    assert first.total.numpy() == 3


def test_scratch_and_repeat(device):
    @accel.define
    class Power(accel.Unit):
        x: accel.Array = accel.input("N")
        y: accel.Array = accel.output("N")

        def steps(self):
            other = self.scratch(self.x.shape, self.x.dtype)
            yield accel.copy.bind(self.x, self.y)
            there, back = scale.bind(self.y, other, 2.0, 0.0), scale.bind(other, self.y, 1.0, 1.0)
            yield accel.repeat(3, there, back)

    for unit in (Power(x=np.float32([0, 1])), accel.Workflow([Power(x=np.float32([0, 1]))])):
        unit.init(device).run(times=2)
        assert getattr(unit, "units", [unit])[0].y.numpy().tolist() == [7, 15]


def test_plugins_observe_init_run_and_clone(plug):
    events = []
    plug(
        accel_on_init=lambda unit: events.append(("init", unit)),
        accel_on_run=lambda unit: events.append(("run", unit)),
        accel_on_clone=lambda unit, twin: events.append(("clone", twin)),
    )
    unit = Count().init("numpy")
    unit.run(times=2)
    twin = unit.clone()
    assert events == [("init", unit), ("run", unit), ("run", unit), ("clone", twin)]


def test_default_seeds_come_from_names():
    def weights(**fields):
        return units.Dense(x=normal(1, 4), features=4, **fields).init("numpy").weights.numpy()

    assert (weights(name="a") == weights(name="a")).all()
    assert (weights(name="a") != weights(name="b")).all()
    assert (weights(name="a", seed=1) == weights(name="b", seed=1)).all()


def test_a_mismatch_names_both_units_both_ports_and_both_shapes():
    a, b = Scale(x=normal(2, 3), name="a"), Scale(x=normal(2, 4), name="b")
    with pytest.raises(accel.ShapeError) as caught:
        accel.Workflow([a, b, units.Add(a=a.y, b=b.y)]).init("numpy")
    assert all(part in str(caught.value) for part in ("a.y", "b.y", "add.b", "(2, 3)", "(2, 4)"))


@accel.define
class Picky(accel.Unit):
    size: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    side: Literal["left", "right"] = "left"


@accel.define
class Vandal(accel.Unit):
    x: accel.Array = accel.input("N")

    def steps(self):
        yield scale.bind(self.x, self.x, 2.0, 0.0)


@pytest.mark.parametrize(
    ("act", "builtin", "message"),
    [
        (lambda: Scale(x=normal(2)).run(), RuntimeError, "scale cannot run yet: call `init`"),
        (lambda: Scale(x=normal(2)).y.numpy(), RuntimeError, r"scale\.y has no shape"),
        (lambda: Scale().init("numpy"), TypeError, "scale needs its input `x`"),
        (lambda: Scale(x=Scale().y).init("numpy"), RuntimeError, "`init` the unit that makes it"),
        (lambda: Scale(x=Scale()), TypeError, "pass one of its outputs"),
        (lambda: Scale(x=np.arange(3)).init("numpy"), TypeError, r"scale\.x is int64"),
        (lambda: Roll(x=normal(3)).init("numpy"), ValueError, r'shape \(3,\).*"B N"'),
        (lambda: Scale(gian=2), TypeError, "gian"),
        (lambda: setattr(Scale(), "gian", 2), TypeError, "did you mean `gain`"),
        (lambda: setattr(Scale(), "y", normal(2)), TypeError, "is an output"),
        (lambda: Scale(gain="2"), TypeError, "`gain` takes float"),
        (lambda: Picky(side="up"), ValueError, "'left', 'right'"),
        (lambda: setattr(Picky(), "size", 0), ValueError, "'size' must be > 0"),
        (lambda: Vandal(x=normal(2)).init("numpy"), ValueError, "writes to the input `x`"),
        (lambda: Count().init("numpy").run(times=-1), ValueError, "cannot be negative"),
        (lambda: accel.input("B, N"), ValueError, "name its dimensions"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(act, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        act()
    assert isinstance(caught.value, accel.Error)


def test_every_private_name_is_the_authors():
    @accel.define
    class Reader(Scale):
        def on_init(self):
            self._path = self._device = self._state = self._runner = "data"

    unit = Reader(x=np.float32([1, 2])).init("numpy").clone()
    unit.run()
    assert (unit.y.numpy().tolist(), unit._path, unit.device.backend) == ([2, 4], "data", "numpy")
    assert [name for name in dir(accel.Unit()) if name[0] == "_" and name[-2:] != "__"] == []


def test_an_input_on_another_device_is_refused(opencl):
    with pytest.raises(
        accel.DeviceError, match=r"scale\.x is on opencl:0, but the unit is on numpy"
    ):
        Scale(x=opencl.zeros(3)).init("numpy")


def test_a_derived_unit_has_outputs_of_its_own():
    first = Scale(x=normal(2, 3), gain=3.0).init("numpy")
    second = first.derive(Scale, x=np.ones(5, np.float32)).init("numpy")
    second.run()
    assert (first.y.shape, second.y.numpy().tolist()) == ((2, 3), [3.0] * 5)


def test_a_field_that_is_replaced_without_an_annotation_is_refused():
    with pytest.raises(accel.UsageError, match=r"Louder\.gain needs an annotation"):

        class Louder(Scale):
            gain = 9.0


def test_steps_that_are_bound_but_not_yielded_are_refused():
    class Forgetful(Scale):
        def steps(self):
            scale.bind(self.x, self.y, self.gain, self.shift)

    with pytest.raises(accel.ArgumentError, match=r"yield kernel\.bind"):
        Forgetful(x=normal(2)).init("numpy")


@pytest.mark.parametrize(("name", "hint"), [("gian", "mean `gain`"), ("lr", "takes name, gain,")])
def test_an_unknown_keyword_gets_the_known_ones(name, hint):
    with pytest.raises(accel.ArgumentError, match=f"Scale has no `{name}`: .*{hint}"):
        Scale(**{name: 1.0})
