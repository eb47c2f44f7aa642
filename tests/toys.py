"""Small units and measures that tests of units and workflows share."""

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@kernel
def scale(x, y, gain, shift):
    for i in parallel(y.shape):
        y[i] = x[i] * gain + shift


@accel.define
class Scale(accel.Unit):
    gain: float = 2.0
    shift: float = 0.0
    x: accel.Array = accel.input("...")
    y: accel.Array = accel.output("...")

    def steps(self):
        yield scale.bind(self.x, self.y, self.gain, self.shift)


@kernel
def roll(x, y):
    for i, j in parallel(y.shape):
        y[i, j] = x[(i + 1) % len(x), (j + 1) % x.shape[1]]


@accel.define
class Roll(accel.Unit):
    """Reads what other iterations of its producer wrote, so it cannot share their loop."""

    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")

    def steps(self):
        yield roll.bind(self.x, self.y)


@kernel
def tally(total, done, goal):
    total[()] += 1
    done[()] = total[()] % goal == 0


@accel.define
class Count(accel.Unit):
    goal: int = 3
    total: accel.Array = accel.state("", np.int64)
    done: accel.Array = accel.output("", bool)

    def steps(self):
        yield tally.bind(self.total, self.done, self.goal)


def chain(x, kinds):
    """Each of `kinds` makes a unit from the output before it."""
    made = []
    for kind in kinds:
        made.append(kind(x=made[-1].y if made else x))
    return made
