"""Times training steps with an `as_torch` op beside the same formula in eager PyTorch."""

import statistics
import time

import numpy as np
import torch

import accel_sdk as accel
from accel_sdk.lang import kernel


@kernel
def snake(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def snake_in_torch(x, alpha):
    return x + torch.sin(alpha * x) ** 2 / alpha


@kernel
def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def gelu_in_torch(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def training(activation, batch, width, parameters=0):
    """One step of a network of two layers, with `activation` between them. It gives the loss."""
    torch.manual_seed(0)
    x, targets = torch.randn(batch, 16), torch.randn(batch, 4)
    first, last = torch.nn.Linear(16, width), torch.nn.Linear(width, 4)
    own = [torch.ones(width, requires_grad=True) for _ in range(parameters)]
    optimizer = torch.optim.SGD([*first.parameters(), *last.parameters(), *own], lr=1e-3)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(last(activation(first(x), *own)), targets)
        loss.backward()
        optimizer.step()
        return loss

    return step


def compare(name, ours, other, *sizes):
    """The median of interleaved rounds, once the two are seen to agree."""
    steps = training(accel.as_torch(ours), *sizes), training(other, *sizes)
    for _ in range(3):
        torch.testing.assert_close(steps[0](), steps[1](), rtol=1e-4, atol=0)
    times, end = ([], []), time.perf_counter() + 2
    while len(times[0]) < 7 or time.perf_counter() < end:
        for step, own in zip(steps, times, strict=True):
            start = time.perf_counter()
            step()
            own.append(time.perf_counter() - start)
    mine, theirs = (1e3 * statistics.median(own) for own in times)
    print(f"| {name} | {mine:.3g} | {theirs:.3g} | {theirs / mine:.2f} |")


def main():
    print("| Training step | Ours, ms | Eager, ms | Ratio |\n|---|---|---|---|")
    compare("gelu, 32 x 64", gelu, gelu_in_torch, 32, 64)
    compare("snake, 32 x 64", snake, snake_in_torch, 32, 64, 1)
    compare("gelu, 4096 x 1024", gelu, gelu_in_torch, 4096, 1024)
    compare("snake, 4096 x 1024", snake, snake_in_torch, 4096, 1024, 1)


if __name__ == "__main__":
    main()
