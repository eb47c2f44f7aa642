"""The gradient unit that a unit with no `backward` gets from its steps."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import exp, kernel, parallel, sample, sin, tanh


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def ran(unit, device="numpy"):
    unit.init(device).run()
    return unit


def assert_matches_differences(unit, *names, of=("y",)):
    """Along one random direction for each port."""
    unit.init("numpy")
    start = unit.state_dict()
    cotangents = {f"d{n}": normal(*getattr(unit, n).shape, seed=len(n) + 1) for n in of}
    gradient = ran(ran(unit).backward(**cotangents))
    found = {name: getattr(gradient, f"d{name}").numpy() for name in names}
    for name in names:
        array, totals = getattr(unit, name), []
        host, direction = array.numpy(), normal(*array.shape, seed=9)
        for step in (1e-6, -1e-6):
            unit.load_state_dict(start)
            array[...] = host + step * direction
            unit.run()
            totals.append(sum((getattr(unit, n).numpy() * cotangents[f"d{n}"]).sum() for n in of))
        array[...] = host
        slope = (totals[0] - totals[1]) / 2e-6
        assert slope != 0
        assert (found[name] * direction).sum() == pytest.approx(slope, rel=1e-6), name


@kernel
def product(a, b, y):
    y[...] = a * b


@kernel
def wave(x, y):
    for i in parallel(y.shape):
        y[i] = sin(x[i])


@kernel
def squash(y):
    for i in parallel(y.shape):
        y[i] = tanh(y[i])


@kernel
def gate(x, weights, y, gain):
    y[...] = gain * x * tanh(weights)


@accel.define
class Gate(accel.Unit):
    gain: float = 2.0
    x: accel.Array = accel.input("B N")
    weights: accel.Array = accel.parameter("N", init=lambda rng, shape: rng.normal(size=shape))
    y: accel.Array = accel.output("B N")

    def steps(self):
        yield gate.bind(self.x, self.weights, self.y, self.gain)


@accel.define
class Scripted(accel.Unit):
    """Its steps are those of `script`."""

    script: object
    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")

    def steps(self):
        return self.script(self, self.x, self.y, lambda: self.scratch(self.x.shape, self.x.dtype))


def test_each_float_input_and_parameter_gets_its_gradient(device):
    x, dy = np.float32(normal(3, 4)), np.float32(normal(3, 4, seed=1))
    unit = ran(Gate(x=x), device)
    gradient, t = ran(unit.backward(dy), device), np.tanh(unit.weights.numpy())
    assert (type(gradient).__name__, gradient.name) == ("GateGradient", "gate_gradient")
    assert gradient.dx.numpy() == pytest.approx(2 * dy * t, rel=1e-5)
    assert gradient.dweights.numpy() == pytest.approx(2 * (dy * x).sum(0) * (1 - t * t), rel=1e-4)


def test_a_gradient_that_is_not_needed_has_no_memory():
    gradient = ran(ran(Gate(x=normal(3, 4))).backward(normal(3, 4), need_dx=False))
    assert gradient.dx.placement is None
    assert [step.writes for step in gradient.steps()] == [[gradient.dweights.layout]]


def training_pair():
    unit = Gate(x=normal(3, 4), weights=np.full(4, 100.0))
    gradient = unit.backward(unit.y)
    return accel.Workflow([unit, gradient], outputs=[gradient.dx])


@pytest.mark.parametrize(
    "copied", [lambda flow: flow, accel.Workflow.clone, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_it_follows_settings_and_batches_in_clones_and_pickles(copied):
    flow = copied(ran(training_pair()))
    for gain, batch in [(3.0, 3), (4.0, 5), (5.0, 5), (6.0, 5), (6.0, 2), (1.0, 3)]:
        flow["gate"].gain, flow["gate"].x = gain, normal(batch, 4)
        flow.run()
        assert flow["gate_gradient"].dx.numpy() == pytest.approx(gain**2 * normal(batch, 4))


def test_a_snapshot_restores_both_units(tmp_path):
    flow, other = ran(training_pair()), ran(training_pair())
    flow["gate"].gain = 3.0
    flow.save(tmp_path / "pair")
    other.load(tmp_path / "pair")
    assert ran(other)["gate_gradient"].dx.numpy() == pytest.approx(9 * normal(3, 4))


def test_it_clones_and_pickles_alone(device):
    gradient = ran(ran(Gate(x=np.float32(normal(3, 4)))).backward(np.float32(normal(3, 4))))
    for twin in (gradient.clone(device), pickle.loads(pickle.dumps(gradient))):
        twin.dx[...] = 0
        twin.run()
        assert twin.dx.numpy() == pytest.approx(gradient.dx.numpy(), rel=1e-5)


def test_it_fuses_with_the_forward_unit(device):
    unit = Scripted(script=lambda _, x, y, new: [wave.bind(x, y)], x=np.float32(normal(3, 4)))
    gradient = unit.backward(unit.y)
    flow = ran(accel.Workflow([unit, gradient], mode="fast_run"), device)
    assert flow.launches == 1
    assert gradient.dx.numpy() == pytest.approx(np.sin(2 * normal(3, 4)) / 2, abs=1e-6)


class Pair(NamedTuple):
    source: object
    target: object
    gain: float


@kernel
def through_struct(pair, more):
    pair.target[...] = pair.gain * sin(pair.source) * more[0] + more[1]


@kernel
def returning(x):
    return exp(x), x * x


@kernel
def twice_over(x, y):
    for i in parallel(y.shape):
        y[i] = sin(x[i])
        y[i] *= x[i]


@kernel
def resample(image, y):
    for i, j in parallel(y.shape):
        y[i, j] = sample(image, (i - 0.7, j + 1.2))


@kernel(opaque=True, writes="y")
def cube(x, y):
    y[...] = x**3


@cube.custom_vjp
def _(x, y, dy):
    return 3 * x * x * dy, 0


def scratch_is_recomputed(unit, x, y, new):
    yield wave.bind(x, first := new())
    yield wave.bind(first, second := new())
    yield product.bind(first, second, y)


def an_output_is_overwritten(unit, x, y, new):
    yield wave.bind(x, y)
    yield squash.bind(y)
    yield squash.bind(y)


def part_of_an_output_is_overwritten(unit, x, y, new):
    yield wave.bind(x, y)
    yield squash.bind(y[:, 1:3])
    yield wave.bind(x[0, ::-1], y[1])


def an_array_is_passed_twice(unit, x, y, new):
    yield product.bind(x, x, y)


def a_step_works_in_place(unit, x, y, new):
    yield accel.copy.bind(x, y)
    yield twice_over.bind(y, y)
    yield product.bind(y, x, y)


def views_overlap(unit, x, y, new):
    yield product.bind(x[:, 1:], x[:, :-1], y[:, 1:])
    yield wave.bind(x[0, :3], y[:, 0])


def steps_repeat(unit, x, y, new):
    yield accel.copy.bind(x, y)
    other = new()
    yield accel.repeat(3, wave.bind(y, other), accel.repeat(2, product.bind(other, x, y)))


def products_are_chained(unit, x, y, new):
    square = unit.scratch((4, 4), x.dtype)
    yield accel.matmul.bind(x.T, x, square, 0.5)
    yield accel.matmul.bind(x, square, y)
    yield accel.matmul.bind(x, square, y, 2, 3)


def arrays_are_in_structs(unit, x, y, new):
    yield through_struct.bind(Pair(x, y, 1.5), (x[0], 2.0))


def a_kernel_returns_arrays(unit, x, y, new):
    yield (step := returning.bind(x))
    yield product.bind(*step.result, y)


def a_texture_keeps_its_settings(unit, x, y, new):
    yield resample.bind(accel.Texture(x, address="wrap"), y)


def an_opaque_kernel_has_a_rule(unit, x, y, new):
    yield cube.bind(x, cubes := new())
    yield wave.bind(cubes, y)


def a_constant_is_an_ndarray(unit, x, y, new):
    yield product.bind(x, normal(4), y)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        scratch_is_recomputed,
        an_output_is_overwritten,
        part_of_an_output_is_overwritten,
        an_array_is_passed_twice,
        a_step_works_in_place,
        views_overlap,
        steps_repeat,
        products_are_chained,
        arrays_are_in_structs,
        a_kernel_returns_arrays,
        a_texture_keeps_its_settings,
        an_opaque_kernel_has_a_rule,
        a_constant_is_an_ndarray,
    ],
)
def test_the_gradient_is_right_when(script, strided):
    x = accel.device("numpy").array(normal(5, 8))
    x = x[3:0:-1, ::2] if strided else x.reshape(-1)[4:16].reshape(3, 4)
    assert_matches_differences(Scripted(script=script, x=x), "x")


@pytest.mark.parametrize("script", [part_of_an_output_is_overwritten, steps_repeat, views_overlap])
def test_a_workflow_and_a_strided_cotangent_change_nothing(script, device):
    x, dy = np.float32(normal(3, 4)), np.float32(normal(4, 3))
    alone = ran(ran(Scripted(script=script, x=x)).backward(dy.T))
    unit = Scripted(script=script, x=x)
    gradient = unit.backward(device.array(dy).T)
    accel.Workflow([unit, gradient], outputs=[gradient.dx]).init(device).run(2)
    assert gradient.dx.numpy() == pytest.approx(alone.dx.numpy(), rel=1e-4)


def test_two_ports_with_one_array_have_a_gradient_each():
    x = accel.device("numpy").array(normal(3))
    gradient = ran(accel.Unit.backward(ran(units.Multiply(a=x, b=x)), np.ones(3)))
    assert gradient.da.numpy().tolist() == gradient.db.numpy().tolist() == normal(3).tolist()


@accel.define
class Polar(accel.Unit):
    dx: float = 0.5
    x: accel.Array = accel.input("N")
    index: accel.Array = accel.input("N", (np.int64, np.float64))
    sine: accel.Array = accel.output("N")
    square: accel.Array = accel.output("N")

    def steps(self):
        yield wave.bind(self.x, self.sine)
        yield gate.bind(self.sine, self.x, self.square, self.dx)


@pytest.mark.parametrize("of", [("sine",), ("square",), ("sine", "square")])
def test_any_outputs_take_cotangents(of):
    assert_matches_differences(Polar(x=normal(3), index=[1, 2, 3]), "x", of=of)


def test_an_input_that_is_unused_gets_zeros_and_an_integer_one_nothing():
    unit = ran(Polar(x=normal(3), index=normal(3)))
    assert ran(unit.backward(np.ones(3))).dindex.numpy().tolist() == [0, 0, 0]
    assert (
        ran(ran(Polar(x=normal(3), index=[1, 2, 3])).backward(np.ones(3))).dindex.placement is None
    )


def test_a_setting_that_has_the_name_of_a_gradient_is_still_followed():
    unit = ran(Polar(x=normal(3), index=[1, 2, 3]))
    gradient = ran(unit.backward(dsquare=np.ones(3)))
    before, unit.dx = gradient.dx.numpy(), 1.0
    assert ran(gradient).dx.numpy() == pytest.approx(2 * before)


def test_a_gradient_has_a_gradient():
    unit = ran(Scripted(script=scratch_is_recomputed, x=normal(3, 4)))
    gradient = unit.backward(normal(3, 4, seed=1))
    assert_matches_differences(gradient, "x", "dy", of=("dx",))


@kernel
def centre(x, running, mean):
    mean[:] = (x * x).sum(0)
    running[:] = 0.9 * running + 0.1 * mean


@accel.define
class Tracking(accel.Unit):
    use: str = "batch"
    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")
    running: accel.Array = accel.state("N", init=1)
    earlier: accel.Array = accel.output("N")

    def steps(self):
        mean = self.scratch(self.running.shape, self.x.dtype)
        yield accel.copy.bind(self.running, self.earlier)
        if self.use == "old":
            yield product.bind(self.x, self.running, self.y)
        yield centre.bind(self.x, self.running, mean)
        if self.use != "old":
            factors = {"batch": mean, "new": self.running, "copy": self.earlier}
            yield product.bind(self.x, factors[self.use], self.y)


@pytest.mark.parametrize("use", ["batch", "new", "copy"])
def test_state_may_move_on(use):
    assert_matches_differences(Tracking(x=normal(3, 4), use=use), "x")


def test_the_earlier_value_of_state_is_refused():
    with pytest.raises(accel.UsageError, match=r"needs tracking\.running as product found it"):
        ran(Tracking(x=normal(3, 4), use="old")).backward(normal(3, 4)).init()


@kernel(opaque=True, writes="y")
def no_rule(x, y):
    y[...] = x


def keeps_a_view(unit, x, y, new):
    yield wave.bind(vars(unit).setdefault("_flipped", x[::-1]), y)


def keeps_a_buffer(unit, x, y, new):
    yield wave.bind(x, buffer := unit.device.zeros(x.shape, x.dtype))
    yield wave.bind(buffer, y)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda _, x, y, new: no_rule.bind(x, y), "no_rule.custom_vjp"),
        (lambda _, x, y, new: product.bind(x, float(x[0, 0]), y), "reads the contents of a port"),
        (keeps_a_view, "take views in `steps`"),
        (keeps_a_buffer, "make it `scratch`"),
    ],
)
def test_what_would_hide_a_path_is_refused(script, message):
    with pytest.raises(accel.Error, match=message):
        ran(Scripted(script=script, x=normal(3, 4))).backward(normal(3, 4)).init()


@accel.define
class OnHost(Gate):
    def on_run(self):
        self.gain = float(self.x[0, 0])


def test_mistakes_are_refused():
    x = normal(3, 4)
    unit = ran(Gate(x=x))
    for mistake, message in [
        (lambda: OnHost(x=x).backward(x), "OnHost.on_run"),
        (lambda: accel.Workflow([unit]).backward(x), "units.backpropagate"),
        (lambda: units.Uniform(shape=(3,)).backward(x), "an input and an output of floats"),
        (unit.backward, "at least one of dy"),
        (lambda: unit.backward(x, dz=x), "may take need_dweights, need_dx"),
        (lambda: unit.backward(x[0]).init(), r"`dy` has shape \(4,\), but must have \(3, 4\)"),
        (lambda: unit.backward(np.float32(x)).init(), "must be float64"),
        (lambda: Gate(x=x).backward(x).init(), "`init` gate first"),
    ]:
        with pytest.raises(accel.Error, match=message):
            mistake()


def test_a_field_may_be_called_backward():
    @accel.define
    class Scan(Gate):
        backward: bool = False

    unit = ran(Scan(x=normal(3, 4), backward=True))
    assert unit.backward is True
    loss = units.MeanSquaredError(x=unit.y, targets=normal(3, 4))
    assert type(units.backpropagate([unit], loss)[0]).__name__ == "ScanGradient"
