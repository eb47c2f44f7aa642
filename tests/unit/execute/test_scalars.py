import math
import pickle
from collections.abc import Callable

import attrs
import numpy as np
import pytest

import accel_sdk as accel
import toys
from accel_sdk.lang import Const, kernel, parallel
from toys import Roll, Scale, chain, normal, scale

GAINS = [1.0, 0.25, 0.5, 0.75, 0.125, 0.0, -0.0, 3.0, 2.5, 2.5, 3.5, 4.5, -1.0, 2, 3, 1, 5, 0]
GAINS += map(np.float32, [0.1, 0.2, 0.3, 0.4, 7])


@accel.define
class Derived(accel.Unit):
    """Its steps are `give(self)`."""

    give: Callable
    gain: float = 1.0
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N")

    def steps(self):
        return self.give(self)


@kernel
def times_constant(x, y, gain: Const):
    for i in parallel(len(y)):
        y[i] = x[i] * gain


@kernel
def head(x, y, count):
    for i in parallel(len(y)):
        y[i] = 0
    for i in parallel(count):
        y[i] = x[i]


def scaled_by(formula):
    return lambda u: scale.bind(u.x, u.y, formula(u.gain), 0.0)


def through_scratch(u):
    part = u.scratch(count := int(abs(u.gain)))
    yield scale.bind(u.x, u.y, u.gain, 0.0)
    yield scale.bind(u.x[:count], part, u.gain, 1.0)
    yield accel.copy.bind(part, u.y[:count])


USES = {
    "arithmetic": scaled_by(lambda g: 1 - g * g / 3),
    "branch": scaled_by(lambda g: g if g < 1 else -g),
    "truth": scaled_by(lambda g: g or 7.0),
    "min": scaled_by(lambda g: min(g, 1)),
    "int": scaled_by(int),
    "round": scaled_by(round),
    "sign of zero": scaled_by(lambda g: math.copysign(1, g)),
    "ufunc": scaled_by(np.tanh),
    "numpy scalar": scaled_by(lambda g: np.float32(3) * g),
    "format": scaled_by(lambda g: len(f"{g}")),
    "isinstance": scaled_by(lambda g: g if isinstance(g, int) else 2 * g),
    "key": scaled_by(lambda g: {0.5: 9.0}.get(g, 1.0)),
    "constant": lambda u: times_constant.bind(u.x, u.y, u.gain > 1),
    "loop bound": lambda u: head.bind(u.x, u.y, abs(u.gain) if isinstance(u.gain, int) else 4),
    "repeat": lambda u: accel.repeat(2, scale.bind(u.x, u.y, u.gain, 0.0)),
    "size": through_scratch,
}


def result(unit):
    unit.run()
    return unit.y.numpy()


@pytest.mark.parametrize("use", USES)
def test_whatever_a_unit_makes_of_a_setting_it_equals_a_fresh_one(device, use):
    unit = Derived(give=USES[use], x=normal(8)).init(device)
    for gain in GAINS:
        unit.gain = gain
        fresh = Derived(give=USES[use], x=normal(8), gain=gain).init(device)
        assert result(unit).tobytes() == result(fresh).tobytes(), gain


def test_a_schedule_reaches_fused_launches_without_asking_the_units(cpu, monkeypatch):
    listed = chain(x := normal(3, 4), [Scale, Scale, Roll, Scale])
    flow = accel.Workflow(listed).init(cpu)
    for gain in range(1, 20):
        if gain == 8:
            monkeypatch.setattr(toys, "scale", None)
        listed[1].gain = listed[3].gain = float(gain)
        flow.run()
        np.testing.assert_array_equal(listed[3].y.numpy(), np.roll(2 * x, -1, (0, 1)) * gain * gain)


def test_a_setting_that_is_a_port_s_extent_resizes_it(device):
    @accel.define
    class Head(accel.Unit):
        count: int = 1
        x: accel.Array = accel.input("N")
        y: accel.Array = accel.output("count")

        def steps(self):
            yield head.bind(self.x, self.y, self.count)

    unit = Head(x=(x := normal(8))).init(device)
    for unit.count in 2, 2, 2, 2, 3, 0, 8, 1:
        np.testing.assert_array_equal(result(unit), x[: unit.count])


def test_what_steps_stores_on_its_unit_follows_the_setting(cpu):
    def give(u):
        u.twice = 2 * u.gain
        return scale.bind(u.x, u.y, u.twice, 0.0)

    unit = Derived(give=give, x=normal(8)).init(cpu)
    for unit.gain in GAINS:
        unit.run()
        assert (type(unit.twice), unit.twice) == (type(unit.gain), 2 * unit.gain)


@pytest.mark.parametrize(
    "formula",
    [
        lambda u: u.excess or 0.5,
        lambda u: u.gain if u.excess is None else 1.0,
        lambda u: u.gain if isinstance(u.excess, float) else 2.0,
    ],
)
@pytest.mark.parametrize("steady", [1.0, 2.0])
def test_an_attribute_that_follows_from_a_setting_is_never_out_of_date(cpu, formula, steady):
    def note_excess(unit, field, gain):
        unit.excess = gain - 1 if gain > 1 else None

    @accel.define
    class Clipped(Derived):
        gain: float = attrs.field(default=0.5, validator=note_excess)

    unit = Clipped(give=lambda u: scale.bind(u.x, u.y, formula(u), u.gain), x=[1.0]).init(cpu)
    for unit.gain in *[steady] * 6, 0.25, 3.0, *[steady] * 6, 4.0, 0.5:
        assert result(unit) == formula(unit) + unit.gain


def test_a_value_that_a_kernel_refuses_raises_and_the_next_is_taken(device):
    @kernel
    def positive(x, y, gain):
        assert gain > 0
        for i in parallel(len(y)):
            y[i] = x[i] * gain

    first = Derived(give=lambda u: positive.bind(u.x, u.y, u.gain), x=[1.0])
    flow = accel.Workflow([first, last := Scale(x=first.y)]).init(device)
    for first.gain in 1.0, 2.0, 3.0, 4.0, 5.0, 6.0:
        flow.run()
    first.gain = -1.0
    for _ in range(2):
        with pytest.raises(accel.Error, match="gain > 0"):
            flow.run()
    first.gain = 7.0
    flow.run()
    assert last.y.numpy() == 14


def test_copies_made_during_a_schedule_have_its_latest_value(device, tmp_path):
    unit = Scale(x=[1.0]).init(device)
    for unit.gain in 1.0, 2.0, 3.0, 4.0, 5.0, 6.0:
        unit.run()
    unit.save(tmp_path / "unit")
    copies = unit.clone(), pickle.loads(pickle.dumps(unit))
    unit.gain = 7.0
    assert [result(each) for each in (unit, *copies)] == [7, 6, 6]
    unit.load(tmp_path / "unit")
    assert result(unit) == 6
