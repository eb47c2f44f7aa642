from functools import partial

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.ir.verify import InvalidIRError
from accel_sdk.lang import atomic_add, kernel, parallel
from accel_sdk.passes import fusion
from accel_sdk.workflow import Mode, Pass
from toys import Roll, Scale, chain, normal


@accel.define
class Custom(accel.Unit):
    body: accel.Kernel
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N")

    def steps(self):
        yield self.body.bind(self.x, self.y)


def debug(listed, device="numpy", mode="debug"):
    flow = accel.Workflow(listed, mode=mode).init(device)
    flow.run()
    return flow


def test_training_gives_the_same_bits_as_without_it(device):
    def trained(mode):
        layers = chain(normal(6, 5), [partial(units.Dense, features=3), units.Softmax])
        loss = units.CrossEntropy(x=layers[-1].y, labels=np.arange(6) % 3)
        flow = debug(
            [*layers, loss, *units.backpropagate(layers, loss, momentum=0.9)], device, mode
        )
        flow.run()
        return flow.state_dict()

    np.testing.assert_equal(trained("debug"), trained("fast_run"))


def test_it_finds_an_implementation_that_differs_from_the_body():
    @kernel
    def double(x, y):
        for i in parallel(len(y)):
            y[i] = 2 * x[i]

    double.implement("numpy")(lambda device, x, y: accel.copy.bind(x, y))
    with pytest.raises(
        AssertionError, match=r"custom: double: y\[0\] is 1.0, but must be exactly 2"
    ):
        debug([Custom(body=double, x=np.float32([1]))])


def test_it_finds_an_output_that_is_not_filled():
    @kernel
    def short(x, y):
        for i in parallel(len(y) - 1):
            y[i] = x[i]

    with pytest.raises(AssertionError, match=r"custom: y\[2\] was not written"):
        debug([Custom(body=short, x=normal(3))])


def test_it_enforces_within():
    loss = units.CrossEntropy(x=np.float32([[0.5, 0.5], [1, 0]]), labels=np.int32([1, -2]))
    with pytest.raises(AssertionError, match=r"labels\[1\] is -2, outside \[-1, 2\)"):
        debug([loss])


@kernel
def shifting(x, y):
    for i in parallel(len(y)):
        y[i] = x[i] + y[(i + 1) % len(y)]


@kernel
def scattering(x, y):
    for i in parallel(len(y)):
        y[int(x[i])] = 1


@kernel
def inner(x, y):
    for i in parallel(len(y)):
        for k in parallel(2):
            y[i] = x[i] + k


@kernel
def peeking(x, y):
    for i in parallel(len(y)):
        atomic_add(y, 0, y[0] + x[i])


@pytest.mark.parametrize("body", [shifting, scattering, inner, peeking])
def test_it_finds_races(body):
    with pytest.raises(AssertionError, match=rf"test_debug.py:\d+: in {body.name}: a race.*`y`"):
        debug([Custom(body=body, x=np.float32([0, 2, 2, 1]))])


@kernel
def doubling(x, y):
    for i in parallel(len(y)):
        y[i] = x[i]
    for turn in range(2):
        for i in parallel(2):
            y[2 * turn + i] += y[2 - 2 * turn + 1 - i]


@pytest.mark.parametrize("body", [scattering, doubling])
def test_it_sees_no_race_where_the_data_or_the_order_rules_one_out(body):
    unit = Custom(body=body, x=np.float32([0, 2, 3, 1]))
    debug([unit])
    assert unit.y.numpy().tolist() == ([1] * 4 if body is scattering else [1, 5, 8, 2])


@pytest.mark.parametrize("position", [1, 45, 200])
@pytest.mark.parametrize("kept", [slice(1, None), slice(-1), slice(None, None, -1)])
def test_it_names_a_pass_that_changes_the_results(plug, position, kept):
    plug(
        accel_passes=lambda: [
            Pass("rash", lambda p: attrs.evolve(p, tasks=p.tasks[kept]), (), position)
        ]
    )
    with pytest.raises(AssertionError, match="the pass rash: "):
        debug(chain(normal(4, 4), [Scale, Roll, Roll]), mode=Mode.named("debug").including("rash"))


def test_it_verifies_the_ir_that_the_passes_make(monkeypatch):
    monkeypatch.delenv("ACCEL_VERIFY_IR")
    monkeypatch.setattr(fusion, "scalar_replace", lambda body, _: body + body)
    debug(chain(normal(4), [Scale, Scale]), mode="fast_run")
    with pytest.raises(InvalidIRError, match="declared twice"):
        debug(chain(normal(4), [Scale, Scale]))
