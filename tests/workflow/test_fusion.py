from functools import partial

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import atomic_exchange, kernel, parallel
from toys import Roll, Scale, chain, normal

TANH = partial(units.Activation, function="tanh")


def both(device, build):
    """The optimised workflow, once it has given the same bits as the plain one."""
    results = []
    for mode in ("fast_compile", "fast_run"):
        listed = build()
        flow = accel.Workflow(listed, mode=mode).init(device)
        flow.run(times=3)
        results.append(listed[-1].y.numpy())
    np.testing.assert_array_equal(*results, strict=True)
    return flow


@kernel
def total(x, y):
    y[()] = sum(x[i] for i in range(len(x)))


@accel.define
class Total(accel.Unit):
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("")

    def steps(self):
        yield total.bind(self.x, self.y)


@kernel
def product(a, b, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)))


@accel.define
class Square(accel.Unit):
    x: accel.Array = accel.input("N N")
    y: accel.Array = accel.output("N N")

    def steps(self):
        yield product.bind(self.x, self.x, self.y)


@kernel
def delay(x, held, y):
    for i in parallel(len(y)):
        y[i] = atomic_exchange(held, i, x[i])


@accel.define
class Delay(accel.Unit):
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N")
    held: accel.Array = accel.state("N")

    def steps(self):
        yield delay.bind(self.x, self.held, self.y)


def test_an_atomics_old_value_survives_fusion(device):
    flow = both(device, lambda: chain(normal(37), [Scale, Delay, Scale]))
    assert flow.launches == 2  # the first goes where it is read, and the last stays apart


def test_ten_elementwise_units_are_one_launch_with_no_buffer_between(device):
    x = normal(37, 53)
    kinds = [partial(Scale, gain=1 + n / 7, shift=n / 3) for n in range(9)]
    flow = both(device, lambda: chain(x, [*kinds, TANH]))
    assert flow.launches == 1
    assert flow.nbytes == 2 * x.nbytes


def test_float16_is_rounded_between_fused_units_as_it_is_in_memory(device):
    x = normal(101).astype(np.float16)
    assert both(device, lambda: chain(x, [partial(Scale, gain=1 / 3)] * 3)).launches == 1


def test_a_producer_and_a_consumer_join_a_row_reduction(device):
    x = normal(13, 71)
    flow = both(device, lambda: chain(x, [Scale, units.Softmax, Scale]))
    assert flow.launches == 1
    assert flow.nbytes == 2 * x.nbytes + flow["softmax"].argmax.nbytes


def test_a_costly_producer_is_computed_once_for_a_row_that_is_read_often(device):
    flow = both(device, lambda: chain(normal(5, 7), [TANH, units.Softmax]))
    assert flow.launches == 1
    assert "activation.y: bytes" in flow.explain()


def test_a_producer_joins_a_reduction_of_the_whole_array(device):
    x = np.arange(1000, dtype=np.float32)
    flow = both(device, lambda: chain(x, [Scale, Total]))
    assert (flow.launches, flow.nbytes) == (1, x.nbytes + 4)
    assert flow["total"].y.numpy() == 999_000


def test_elementwise_work_follows_a_product_in_its_launch(device):
    flow = both(device, lambda: chain(normal(19, 19), [Square, Scale, TANH]))
    assert flow.launches == 1


def test_bias_and_activation_join_the_matrix_product(opencl):
    dense = partial(units.Dense, features=11, activation="relu")
    assert both(opencl, lambda: chain(normal(7, 5), [dense, dense])).launches == 2


@pytest.mark.parametrize(
    ("kinds", "reason"),
    [
        ([Scale, Roll], "needs elements of `y` from other iterations"),
        ([Scale, Square], "a matrix product reads each element many times"),
        ([partial(units.Dense, features=4), Scale], "matmul has an implementation of its own"),
    ],
)
def test_explain_says_why_a_fusion_was_refused(kinds, reason):
    assert reason in both("numpy", lambda: chain(normal(4, 4), kinds)).explain()


@pytest.mark.parametrize(("applies", "launches", "calls"), [(True, 2, 1), (False, 1, 0)])
def test_an_implementation_for_other_devices_leaves_the_body_to_fuse(
    opencl, monkeypatch, applies, launches, calls
):
    called = []
    monkeypatch.setitem(accel.matmul.implementations, "opencl", [])

    @accel.matmul.implement("opencl", when=lambda device: applies)
    def _(device, *arguments, **named):
        called.append(device)
        return NotImplemented

    layer = units.Dense(x=normal(7, 5), features=11, activation="relu")
    flow = accel.Workflow([layer]).init(opencl)
    flow.run()
    assert (flow.launches, min(len(called), 1)) == (launches, calls)


def test_a_listed_output_in_the_middle_of_a_chain_is_still_written(device):
    a, b, c = chain(x := normal(9), [Scale] * 3)
    flow = accel.Workflow([a, b, c], outputs=[a.y, c.y]).init(device)
    flow.run()
    assert flow.launches == 1
    np.testing.assert_array_equal([a.y.numpy(), c.y.numpy()], [2 * x, 8 * x])
    with pytest.raises(accel.StateError, match=r"scale_2\.y was optimised away.*outputs="):
        b.y.numpy()


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    flow = both("numpy", lambda: chain(normal(5), [partial(Scale, gain=-1.0, shift=0.5)] * 100))
    assert flow.launches == 4


def test_identical_steps_are_merged_for_as_long_as_they_are_identical(device):
    x = device.array(normal(3, 3))
    a, b = Square(x=x), Square(x=x)
    c, d = Scale(x=a.y), Scale(x=b.y)
    e, f = Roll(x=c.y), Roll(x=d.y)
    add = units.Add(a=e.y, b=f.y)
    flow = accel.Workflow([a, b, c, d, e, f, add]).init()
    assert flow.explain().count("is the same as") == 3
    flow.run()
    once = add.y.numpy() / 4
    d.gain = 0.0
    flow.run()
    np.testing.assert_array_equal(add.y.numpy(), 2 * once)
    assert flow.explain().count("is the same as") == 1
    b.x, d.gain = np.zeros((3, 3), np.float32), 2.0
    flow.run()
    np.testing.assert_array_equal(add.y.numpy(), 2 * once)


def test_steps_either_side_of_a_write_to_their_input_are_not_merged():
    x = accel.device("numpy").array(np.ones((2, 2), np.float32))
    before, after = Scale(x=x), Scale(x=x)
    update = units.GradientDescent(weights=x, dweights=np.ones((2, 2), "f4"), rate=1.0, decay=0.0)
    add = units.Add(a=before.y, b=after.y)
    accel.Workflow([before, update, after, add]).init().run()
    assert add.y.numpy().tolist() == [[2, 2], [2, 2]]


def test_steps_that_no_output_needs_are_dropped():
    a, b, c = chain(normal(3, 3), [Scale, Roll, Roll])
    flow = accel.Workflow([a, b, c], outputs=[a.y]).init("numpy")
    assert flow.launches == 1
    with pytest.raises(accel.StateError, match="optimised away"):
        c.y.numpy()


def trained(device, mode, **settings):
    layers = chain(normal(6, 5), [partial(units.Dense, features=n) for n in (4, 7, 3)])
    layers.append(units.Softmax(x=layers[-1].y))
    loss = units.CrossEntropy(x=layers[-1].y, labels=np.arange(6) % 3)
    learn = units.backpropagate(layers, loss, rate=0.1, momentum=0.9, **settings)
    flow = accel.Workflow([*layers, loss, *learn], mode=mode).init(device)
    flow.run(times=2)
    for unit in learn[-3:]:
        unit.rate = 0.05
    flow.run()
    together = flow.explain().count(". descend")
    learn[-1].rate = 0.2
    flow.run()
    return together, flow.flat_parameters.numpy()


@pytest.mark.parametrize("decay", [0.0, 0.01])
def test_all_parameters_are_updated_in_one_launch(device, decay):
    apart, expected = trained(device, "fast_compile", decay=decay)
    together, actual = trained(device, "fast_run", decay=decay)
    assert (apart, together) == (6, 1)
    np.testing.assert_array_equal(actual, expected)


@kernel
def shift(x, y, by):
    y[...] = x + by


@kernel
def centre(x, y, by):
    y[...] = (x - x.mean(0)) * by


@accel.define
class OnArrays(accel.Unit):
    centres: bool = False
    by: float = 1.0
    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")

    def steps(self):
        yield (centre if self.centres else shift).bind(self.x, self.y, self.by)


def test_kernels_on_whole_arrays_fuse_and_follow_changes(device):
    listed = chain(normal(6, 9), [OnArrays, OnArrays, partial(OnArrays, centres=True)])
    flow = accel.Workflow(listed).init(device)
    for rows, by in ((6, 1.0), (6, 2.0), (6, 3.0), (1, 3.0), (40, 4.0)):
        listed[0].x, listed[-1].by = (x := normal(rows, 9)), by
        flow.run()
        np.testing.assert_allclose(listed[-1].y.numpy(), (x - x.mean(0)) * by, atol=1e-5)
    assert flow.explain().count(". shift") == 1
