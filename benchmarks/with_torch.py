"""PyTorch: its own operators with preallocated outputs, and `torch.compile` where it has none."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional
from workloads import BINS, HIGH, LOW, MOMENTUM, RATE, STEP_RATE, Array, Job, accuracy

Layers = list[tuple[Tensor, Tensor]]  # the weights and the bias of each


def _call(work: Callable[..., Tensor], *inputs: Array, times: int = 1) -> Job:
    """`work` takes the inputs, and its own last result to write to."""
    tensors, held = [torch.from_numpy(x).clone() for x in inputs], [torch.empty(0)]

    def run() -> None:
        for _ in range(times):
            held[0] = work(*tensors, out=held[0])

    return run, lambda: held[0].numpy()


def copy(x: Array) -> Job:
    return _call(lambda x, out: out.resize_as_(x).copy_(x), x)


def add(a: Array, b: Array) -> Job:
    return _call(torch.add, a, b)


def chain(x: Array) -> Job:
    compiled = torch.compile(lambda x, out: out.copy_(torch.tanh((x * 1.5 + 0.25) * x - 0.5)))
    return _call(lambda x, out: compiled(x, out.resize_as_(x)), x)


def total(x: Array) -> Job:
    return _call(lambda x, out: x.sum(), x)


def softmax(x: Array) -> Job:
    return _call(lambda x, out: torch.softmax(x, 1, out=out), x)


def layer_norm(*inputs: Array) -> Job:
    return _call(
        lambda x, gain, bias, out: functional.layer_norm(x, gain.shape, gain, bias), *inputs
    )


def column_sums(x: Array) -> Job:
    return _call(lambda x, out: torch.sum(x, 0, out=out), x)


def transpose(x: Array) -> Job:
    return _call(lambda x, out: out.resize_(x.T.shape).copy_(x.T), x)


def histogram(x: Array) -> Job:
    return _call(lambda x, out: torch.histc(x, BINS, LOW, HIGH, out=out), x)


def uniform(count: int) -> Job:
    return _call(lambda out: torch.rand(count, out=out))


def normal(count: int) -> Job:
    return _call(lambda out: torch.randn(count, out=out))


def rotation(image: Array, angle: float) -> Job:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]])
    grid = functional.affine_grid(turn, [1, 1, *image.shape], align_corners=False)
    return _call(
        lambda x, out: functional.grid_sample(x[None, None], grid, align_corners=False)[0, 0], image
    )


def matmul(a: Array, b: Array, times: int) -> Job:
    return _call(torch.mm, a, b, times=times)


def _network(
    weights: Iterable[Tensor], rate: float, forward: Callable[[Tensor, Layers], Tensor]
) -> tuple[Layers, Callable[[Tensor, Tensor], None]]:
    layers = [(w.requires_grad_(), torch.zeros(len(w), requires_grad=True)) for w in weights]
    optimiser = torch.optim.SGD([p for layer in layers for p in layer], rate, MOMENTUM, fused=True)

    def learn(x: Tensor, labels: Tensor) -> None:
        optimiser.zero_grad()
        functional.cross_entropy(forward(x, layers), labels).backward()
        optimiser.step()

    return layers, learn


def _dense(x: Tensor, layers: Layers) -> Tensor:
    for n, layer in enumerate(layers):
        x = functional.linear(x.relu_() if n else x, *layer)
    return x


def step(x: Array, labels: Array, weights: list[Array], times: int) -> Job:
    layers, learn = _network(map(torch.tensor, weights), STEP_RATE, _dense)
    x, labels = torch.tensor(x), torch.tensor(labels).long()
    return lambda: [learn(x, labels) for _ in range(times)], layers[0][1].detach().numpy


def convnet(x: Array, labels: Array, weights: list[Array], dropout: float) -> Job:
    def forward(x: Tensor, layers: Layers) -> Tensor:
        for layer in layers[:2]:  # pooling first gives the same values for a quarter of the work
            x = functional.max_pool2d(functional.conv2d(x, *layer), 2).relu_()
        x = functional.linear(x.permute(0, 2, 3, 1).flatten(1), *layers[2]).relu_()
        return functional.linear(functional.dropout(x, dropout), *layers[3])

    def channels_last(array: Array) -> Tensor:
        return torch.tensor(array).permute(0, 3, 1, 2) if array.ndim == 4 else torch.tensor(array)

    layers, learn = _network(map(channels_last, weights), STEP_RATE, forward)
    x, labels = channels_last(x), torch.tensor(labels).long()
    return lambda: learn(x, labels), layers[0][1].detach().numpy


def epoch(data: Array, labels: Array, weights: list[Array], batch: int) -> Job:
    layers, learn = _network(map(torch.tensor, weights), RATE, _dense)
    x, y = torch.from_numpy(data), torch.from_numpy(labels).long()

    def run() -> None:
        for picked in torch.randperm(len(x)).view(-1, batch):
            learn(x.index_select(0, picked), y[picked])

    return run, lambda: accuracy(data, labels, [[p.detach().numpy() for p in ps] for ps in layers])
