import runpy
from typing import Literal

import attrs
import numpy as np
import pytest
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk.lang import kernel, parallel


@kernel
def scale(x, y, gain):
    for i in parallel(y.shape):
        y[i] = gain * x[i]


@accel.define
class Scale(accel.Unit):
    gain: float = 3.0
    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")

    def steps(self):
        yield scale.bind(self.x, self.y, self.gain)

    def reference(self, x):
        return {"y": self.gain * x}


def test_a_class_an_instance_and_a_strategy_pass(device):
    unit = Scale(x=np.ones((2, 3), np.float32), gain=0.1).init(device)
    unit.y[...] = 7
    check_unit(Scale, device, forms=1)
    check_unit(unit, device)
    check_unit(
        st.builds(Scale, x=st.just(unit.x.numpy()), gain=st.floats(-9, 9)), device, examples=3
    )
    assert unit.x.shape == (2, 3)
    assert (unit.y.numpy() == 7).all()


@accel.define
class WrongFormula(Scale):
    def reference(self, x):
        return {"y": self.gain * x * 1.00001}


@accel.define
class WrongForOneSetting(Scale):
    flavour: Literal["plain", "odd"] = "plain"

    def reference(self, x):
        return {"y": self.gain * x + (self.flavour == "odd")}


@accel.define
class SkipsAColumn(Scale):
    def steps(self):
        yield scale.bind(self.x[:, 1:], self.y[:, 1:], self.gain)


@accel.define
class SpoilsItsInput(Scale):
    def on_run(self):
        self.x[0, 0] = 99


@accel.define
class RemembersItsBatch(Scale):
    def on_init(self):
        self.rows = len(self.x)

    def steps(self):
        yield scale.bind(self.x[: self.rows], self.y[: self.rows], self.gain)


@accel.define
class WrongGradient(Scale):
    def backward(self, dy):
        return Gradient(dy=dy, gain=self.gain * 1.001)


@accel.define
class Gradient(accel.Unit):
    gain: float
    dy: accel.Array = accel.input("B N")
    dx: accel.Array = accel.output("B N")

    def steps(self):
        yield scale.bind(self.dy, self.dx, self.gain)


@accel.define
class ForgetsItsState(accel.Unit):
    x: accel.Array = accel.input("N")
    total: accel.Array = accel.state("N")

    def steps(self):
        yield accel.copy.bind(self.x, self.total)

    def reference(self, x, total):
        return {"total": total + x}


@accel.define
class ResetsInClones(ForgetsItsState):
    def reference(self, x):
        return {"total": x}

    def on_clone(self, twin):
        twin.total[...] = 0


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (WrongFormula, "differs from its reference: y"),
        (WrongForOneSetting, "flavour='odd'"),
        (SkipsAColumn, r"never writes y\[0, 0\]"),
        (SpoilsItsInput, "changed an input"),
        (RemembersItsBatch, r"never writes y\[1, 0\]"),
        (WrongGradient, "gradient of WrongGradient is wrong: dx"),
        (ForgetsItsState, "differs from its reference: total"),
        (ResetsInClones, "a clone of ResetsInClones"),
    ],
)
def test_a_faulty_unit_fails_with_a_script_that_fails_again(cls, words, tmp_path):
    with pytest.raises(AssertionError, match=words) as caught:
        check_unit(cls, "numpy", forms=8)
    (path := tmp_path / "example.py").write_text(caught.value.script)
    with pytest.raises(AssertionError, match=words):
        runpy.run_path(str(path))


def test_draws_follow_declarations_validators_and_example():
    seen = []

    @accel.define
    class Steered(accel.Unit):
        width: int
        rate: float = attrs.field(default=0.5, validator=attrs.validators.lt(1))
        x: accel.Array = accel.input("B N", within=(2, 3))
        labels: accel.Array = accel.input("B", np.int8, within=(0, "N"))
        window: accel.Array = accel.input(lambda unit: (unit.width,))
        y: accel.Array = accel.output("B N")

        @classmethod
        def example(cls, draw):
            width = draw.choice(20, 30)
            return {"width": width, "N": width + draw.size(0)}

        def on_init(self):
            seen.append((self.rate, self.x.numpy(), self.labels.numpy(), self.window.shape))

        def steps(self):
            yield scale.bind(self.x, self.y, self.rate)

    check_unit(Steered, "numpy", forms=6)
    assert {window for *_, window in seen} == {(20,), (30,)}
    assert len({x.dtype for _, x, *_ in seen}) > 1
    for rate, x, labels, (width,) in seen:
        assert rate < 1
        assert 2 <= x.min() <= x.max() < 3
        assert 0 <= labels.min() <= labels.max() < x.shape[1] >= width


def test_a_unit_that_cannot_be_drawn_is_told_to_give_an_example():
    @accel.define
    class Named(Scale):
        path: str

    @accel.define
    class Fussy(Scale):
        def on_init(self):
            raise accel.ShapeError("only 99 will do")

    with pytest.raises(accel.ArgumentError, match=r"`path`.*example"):
        check_unit(Named, "numpy")
    with pytest.raises(AssertionError, match=r"refused every random example.*only 99 will do"):
        check_unit(Fussy, "numpy", examples=2, forms=1)
    with pytest.raises(accel.ArgumentError, match="takes a unit class"):
        check_unit(scale, "numpy")
