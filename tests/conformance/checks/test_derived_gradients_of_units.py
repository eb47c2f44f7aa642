"""A unit with no `backward` has its derived gradient checked, unless that is refused."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk.lang import kernel

X = np.random.default_rng(0).standard_normal((3, 4))


@kernel
def square(x, y):
    y[...] = x * x


@kernel
def square_with_wrong_rule(x, y):
    y[...] = x * x


@square_with_wrong_rule.custom_vjp
def _(x, y, dy):
    return 3 * x * dy, 0


@kernel(opaque=True, writes="y")
def square_on_host(x, y):
    y[...] = x * x


@accel.define
class Squares(accel.Unit):
    second: object = square
    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")
    other: accel.Array = accel.output("B N")

    def steps(self):
        narrow = self.scratch(self.x.shape, np.float32)
        yield accel.copy.bind(self.x, narrow)
        yield square.bind(narrow, self.y)
        yield self.second.bind(self.x, self.other)


def test_narrow_scratch_is_no_failure(capsys):
    check_unit(Squares(x=X).init("numpy"), "numpy", stretch=False)
    assert "unsupported" not in capsys.readouterr().err


def test_a_wrong_rule_behind_any_output_fails():
    with pytest.raises(AssertionError, match="gradient of Squares is wrong: dx"):
        check_unit(
            Squares(x=X, second=square_with_wrong_rule).init("numpy"), "numpy", stretch=False
        )


def test_a_refusal_is_reported_and_passes(capsys):
    check_unit(Squares(x=X, second=square_on_host).init("numpy"), "numpy", stretch=False)
    assert "its gradient is unsupported" in capsys.readouterr().err
