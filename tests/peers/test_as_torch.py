"""Kernels as PyTorch's functions."""

import copy
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import accel_sdk as accel
from accel_sdk.lang import Const, kernel, parallel

# torch's compiler uses parts of torch that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@kernel
def energy(x, k=2.0):
    return 0.5 * k * np.sum((x[1:] - x[:-1]) ** 2)


@kernel
def gate(x, w, *, gain=1.5, squash: Const = "tanh"):
    return gain * w * (np.tanh(x) if squash == "tanh" else np.sin(x))


@kernel
def lookup(table, rows):
    picked = np.zeros((len(rows), table.shape[1]), table.dtype)
    for i, j in parallel(picked.shape):
        picked[i, j] = table[rows[i], j] ** 3
    return picked, picked.sum(), np.argmax(picked)


@kernel
def differences(x):
    return np.sin(x[1:] - x[:-1])


class Line(NamedTuple):
    slope: object
    offset: object


@kernel
def fit(line, x):
    return Line(line.slope**2 * x, (np.sum(line.offset * x), None))


def draw(*shape, dtype=torch.float64):
    values = np.random.default_rng(shape).standard_normal(shape)
    return torch.tensor(values, dtype=dtype, requires_grad=True)


CALLS = {
    "number": lambda: (energy, (draw(5), 3.0)),
    "0-d": lambda: (energy, (draw(5), draw())),
    "broadcast": lambda: (gate, (draw(3, 4), draw(4))),
    "transposed": lambda: (gate, (draw(4, 3).detach().T.requires_grad_(), draw(3, 4).detach())),
    "integers": lambda: (lookup, (draw(4, 2), torch.tensor([3, 0, 3]))),
}
calls = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", "cpu")
    torch.compiler.reset()


def test_values_and_gradients_are_torchs_on_each_device(device, monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", device.spec)
    op, x, w = accel.as_torch(gate), draw(3, 4), draw(4)
    for gain in (1.0, 2.0, 3.0):
        ours, theirs = op(x, w=w.expand(3, 4), gain=gain, squash="sin"), gain * w * x.sin()
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(y.sum(), (x, w)) for y in (ours, theirs)))


@calls
def test_first_and_second_derivatives_pass_torchs_checks(call):
    function, args = call()
    assert torch.autograd.gradcheck(accel.as_torch(function), args)
    assert torch.autograd.gradgradcheck(accel.as_torch(function), args)


@calls
def test_opcheck_takes_it_directly(call):
    function, args = call()
    assert {*torch.library.opcheck(accel.as_torch(function), args).values()} == {"SUCCESS"}


def test_0d_tensors_serve_as_numbers_in_loops():
    @kernel
    def iterate(x, k, n):
        y = x.copy()
        for i in parallel(len(x)):
            for _ in range(n):
                y[i] = math.exp(k) * math.sin(max(y[i], k))
        return y

    assert torch.autograd.gradcheck(accel.as_torch(iterate), (draw(4), draw(), torch.tensor(3)))


def test_results_need_not_be_spelled_out_as_one_tuple():
    def starred(x):
        return *(np.sin(x), x * x), x.sum()

    def listed(x):
        return [np.sin(x), x * x]

    def optional(x, both: Const = False):
        if both:
            return x * x, x
        return np.sin(x)

    for function in (starred, listed, optional):
        assert torch.autograd.gradcheck(accel.as_torch(kernel(function)), (draw(5),))


def test_structs_go_in_and_come_out():
    op, slope, x = accel.as_torch(fit), draw(), draw(3)
    found = op(Line(slope, 2.0), x)
    assert type(found) is Line
    assert_close(found, Line(slope**2 * x, (2 * x.sum(), None)))
    assert torch.autograd.gradgradcheck(lambda a, x: op(Line(a, 2.0), x).slope, (slope, x))


def test_only_the_inputs_that_need_it_are_differentiated():
    @kernel
    def product(x, y):
        return x * y

    product.custom_vjp(only_by_x)
    op, x, y = accel.as_torch(product), draw(3), draw(1, 3)[0]
    assert_close(torch.autograd.grad(op(x, y.detach()).sum(), x)[0], y)
    with pytest.raises(accel.Error, match="no gradient for `y`"):
        op(x, y).sum().backward()


def only_by_x(x, y, dresult):
    return dresult * y, None


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_it_compiles_into_one_graph(backend):
    ops = accel.as_torch(gate), accel.as_torch(energy), accel.as_torch(lookup)

    def loss(x, w, gain):
        picked, total, _ = ops[2](ops[0](x.T, w, gain=gain, squash="sin"), torch.tensor([1, 1, 0]))
        return ops[1](picked.flatten()) + total

    compiled, x, w = torch.compile(loss, fullgraph=True, backend=backend), draw(4, 3), draw(4)
    for gain in (1.0, 2.0):
        values = compiled(x, w, gain), loss(x, w, gain)
        assert_close(*values)
        assert_close(*(torch.autograd.grad(value, (x, w)) for value in values))


def test_one_graph_serves_every_length():
    counter = CompileCounterWithBackend("aot_eager")
    op = torch.compile(accel.as_torch(differences), fullgraph=True, dynamic=True, backend=counter)
    for x in map(draw, (5, 9, 40)):
        ours, theirs = op(x), x.diff().sin()
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))
    assert counter.frame_count == 1


def test_a_shape_that_the_kernel_branches_on_is_guarded():
    @kernel
    def shorten(x, n):
        return x[:n] * 2

    op = accel.as_torch(shorten)
    whole = torch.compile(lambda x, n: op(x, n).shape[0] * x, dynamic=True, backend="aot_eager")
    for size, n in [(9, 4), (3, 4), (9, 6), (2, 6)]:
        assert whole(torch.ones(size), n).tolist() == [min(size, n)] * size


def test_shapes_come_without_running_or_memory():
    with FakeTensorMode():
        assert accel.as_torch(differences)(torch.empty(2**30, 64)).shape == (2**30 - 1, 64)
    assert accel.as_torch(energy)(torch.empty(7, device="meta")).is_meta


def test_torch_func_transforms_it():
    op, x = accel.as_torch(energy), draw(3, 5)

    def peer(x):
        return x.diff().square().sum()

    func = torch.func
    assert_close(func.vmap(func.grad(op))(x), func.vmap(func.grad(peer))(x))
    assert_close(func.jacrev(func.grad(op))(x[0]), func.jacrev(func.grad(peer))(x[0]))


def test_vmap_takes_an_empty_batch():
    @accel.as_torch
    def weighted(x, w):
        return x * w, (x * w).sum(), x > 0

    def peer(x, w):
        return x * w, (x * w).sum(), x > 0

    def everything(f):
        x, w = torch.ones(3, 0), torch.ones(3, requires_grad=True)
        batched = torch.func.vmap(f, (1, None))
        results = batched(x, w)
        each = torch.func.vmap(torch.func.grad(lambda x: f(x, w)[1]), 1)(x)
        outer = torch.func.grad(lambda w: batched(x, w)[1].sum())(w)
        nested = torch.func.vmap(batched, (0, None))(torch.ones(2, 3, 0), w)
        return results, each, outer, nested, torch.autograd.grad(results[1].sum(), w)

    assert_close(everything(weighted), everything(peer))


def test_neither_inputs_nor_outputs_are_copied():
    seen = []

    @kernel(opaque=True, writes="y")
    def spy(x, y):
        seen.append((x.ctypes.data, y.ctypes.data))

    @kernel
    def watched(x):
        y = np.zeros_like(x)
        spy(x, y)
        return y

    y = accel.as_torch(watched)(x := torch.ones(1000, 2)[:, 1])
    assert seen == [(x.data_ptr(), y.data_ptr())]


def test_each_result_has_memory_of_its_own():
    @kernel
    def echo(x):
        y = 2 * x
        return x, y, y, x.sum()

    op, inputs = accel.as_torch(echo), [torch.full((20,), float(n)) for n in range(4)]
    results = [op(x) for x in inputs]
    assert [each[3].item() for each in results] == [0, 20, 40, 60]
    tensors = [*inputs, *(tensor for each in results for tensor in each)]
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)


def test_a_change_to_an_input_before_the_backward_pass_is_noticed():
    y = accel.as_torch(energy)(x := draw(4) + 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_it_can_be_copied_and_pickled_with_its_module():
    op, x = accel.as_torch(energy), draw(4)
    assert copy.deepcopy(op)(x) == pickle.loads(pickle.dumps(op))(x) == op(x)


def test_what_is_no_pure_function_is_refused():
    @kernel
    def double(x, in_place: Const):
        if in_place:
            x *= 2
        return 2 * x

    @kernel
    def check(x):
        assert len(x) > 1

    op, x = accel.as_torch(double), torch.ones(3)
    op(x, False)
    with pytest.raises(accel.UsageError, match=r"writes to `x`.*x\.copy\(\)"):
        op(x, True)
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(accel.UsageError, match="check returns nothing"):
        accel.as_torch(check)(x)
    with pytest.raises(accel.DTypeError, match=r"not support torch\.bfloat16"):
        op(x.bfloat16(), False)


def test_a_shape_that_depends_on_data_works_only_eagerly():
    @kernel
    def positive(x):
        return x[x > 0]

    op = accel.as_torch(positive)
    assert op(torch.tensor([1.0, -2, 3])).tolist() == [1, 3]
    with FakeTensorMode(), pytest.raises(accel.UnsupportedError, match="cannot be traced"):
        op(torch.empty(3))
