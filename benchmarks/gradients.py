"""Times a value with its gradient, beside the value alone and beside JAX, torch and Warp.

Run it with a Python that has all four. Each peer runs the same formula in float32.
"""

import argparse
import functools
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import fluid

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return np.float32(scale * rng.standard_normal(shape))


def log_sum_exp(x):
    peak = x.max()
    return peak + np.log(np.sum(np.exp(x - peak)))


def mixture(x, mean, log_scale, logits):
    z = (x[:, None] - mean) * np.exp(-log_scale)
    terms = logits - log_scale.sum(1) - 0.5 * np.sum(z**2, 2)
    peak = terms.max(1)
    return np.mean(peak + np.log(np.exp(terms - peak[:, None]).sum(1)))


def least_squares(a, x, b):
    return np.mean((a @ x - b) ** 2)


def lstm(x, w, u, b):
    n = len(u)
    h, c = np.zeros((x.shape[1], n), x.dtype), np.zeros((x.shape[1], n), x.dtype)
    for t in range(len(x)):
        z = x[t] @ w + h @ u + b
        gates = 1 / (1 + np.exp(-z[:, : 3 * n]))
        c = gates[:, :n] * c + gates[:, n : 2 * n] * np.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * np.tanh(c)
    return np.mean(h**2)


def stencil(start, rate, steps):
    u = start.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += rate * (around - 4 * u[1:-1, 1:-1])
    return np.mean(u**2)


def splash(start, speed, water, steps):
    x, v = start.copy(), speed.copy()
    for _ in range(steps):
        fluid.step(x, v, water)
    return np.sum(v**2)


def cases():
    """Each has a function, its arguments, and those that the gradient is by."""
    start, water = fluid.column(16)
    gaussians = normal(20_000, 32), normal(25, 32), normal(25, 32, scale=0.1), normal(25)
    cell = normal(64, 64, 128), *normal(2, 128, 512, scale=0.08), normal(512, scale=0.1)
    return {
        "log-sum-exp": (log_sum_exp, [normal(1 << 22)], ("x",)),
        "mixture": (mixture, gaussians, ("mean", "log_scale", "logits")),
        "least squares": (
            least_squares,
            [normal(20_000, 500), normal(500), normal(20_000)],
            ("x",),
        ),
        "LSTM": (lstm, cell, ("w", "u", "b")),
        "stencil": (stencil, [normal(512, 512), 0.2, 100], ("start", "rate")),
        "fluid": (splash, [start, np.zeros_like(start), water, 5], ("start", "speed")),
    }


def in_jax(name, args, positions):
    import jax
    import jax.numpy as jnp

    def lstm(x, w, u, b):
        def step(state, row):
            z, n = row + state[0] @ u, len(u)
            gates = jax.nn.sigmoid(z[:, : 3 * n])
            c = gates[:, :n] * state[1] + gates[:, n : 2 * n] * jnp.tanh(z[:, 3 * n :])
            return (gates[:, 2 * n :] * jnp.tanh(c), c), None

        zeros = jnp.zeros((x.shape[1], len(u)))
        return jnp.mean(jax.lax.scan(step, (zeros, zeros), x @ w + b)[0][0] ** 2)

    def stencil(start, rate, _):
        def step(u, _):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            return u + jnp.pad(rate * (around - 4 * u[1:-1, 1:-1]), 1), None

        return jnp.mean(jax.lax.scan(step, start, length=args[2])[0] ** 2)

    def mixture(x, mean, log_scale, logits):
        z = (x[:, None] - mean) * jnp.exp(-log_scale)
        return jax.nn.logsumexp(logits - log_scale.sum(1) - 0.5 * (z**2).sum(2), 1).mean()

    functions = {"log-sum-exp": jax.nn.logsumexp, "mixture": mixture, "LSTM": lstm}
    functions |= {"least squares": lambda a, x, b: jnp.mean((a @ x - b) ** 2), "stencil": stencil}
    compiled, given = jax.jit(jax.value_and_grad(functions[name], positions)), jax.device_put(args)
    return lambda: jax.block_until_ready(compiled(*given))


def in_torch(name, args, positions):
    import torch

    def lstm(x, w, u, b):
        h = c = torch.zeros(x.shape[1], n := len(u))
        for row in x @ w + b:
            forget, keep, show, new = torch.addmm(row, h, u).split(n, 1)
            c = forget.sigmoid() * c + keep.sigmoid() * new.tanh()
            h = show.sigmoid() * c.tanh()
        return (h**2).mean()

    def stencil(u, rate, steps):
        for _ in range(steps):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = u + torch.nn.functional.pad(rate * (around - 4 * u[1:-1, 1:-1]), (1, 1, 1, 1))
        return (u**2).mean()

    def mixture(x, mean, log_scale, logits):
        z = (x[:, None] - mean) * torch.exp(-log_scale)
        return (logits - log_scale.sum(1) - 0.5 * (z**2).sum(2)).logsumexp(1).mean()

    functions = {"log-sum-exp": lambda x: x.logsumexp(0), "mixture": mixture, "LSTM": lstm}
    functions |= {"least squares": lambda a, x, b: ((a @ x - b) ** 2).mean(), "stencil": stencil}
    given = [torch.tensor(x, requires_grad=n in positions) for n, x in enumerate(args)]

    def run():
        value = functions[name](*given)
        return value.detach(), torch.autograd.grad(value, [given[n] for n in positions])

    return run


def in_warp(start, speed, water, steps):
    import fluid_in_warp

    return fluid_in_warp.with_gradient(start, speed, water, steps)


def median_times(contenders, seconds):
    """Of interleaved rounds. Each turn runs twice, so that another's threads have gone to sleep."""
    times, end = {name: [] for name in contenders}, time.perf_counter() + seconds
    while len(times["ours"]) < 5 or time.perf_counter() < end:
        for name, run in contenders.items():
            time.sleep(0.02)
            run()
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(own) for name, own in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-peers", action="store_true")
    options, device, ratios = parser.parse_args(), accel.device("cpu"), []
    print("| Function | Value, ms | With gradient, ms | Times | Fastest peer, ms | Ratio |")
    print("|---|---|---|---|---|---|")
    for name, (function, args, wrt) in cases().items():
        if options.names and name not in options.names:
            continue
        own = kernel(function, fastmath=name == "fluid")
        given = [device.array(x) if isinstance(x, np.ndarray) else x for x in args]
        both = functools.partial(accel.value_and_grad(own, wrt), *given)
        positions = tuple(map([*own.signature.parameters].index, wrt))
        if options.no_peers:
            peers = {}
        elif name == "fluid":
            peers = {"Warp": in_warp(*args)}
        else:
            peers = {"JAX": in_jax(name, args, positions), "torch": in_torch(name, args, positions)}
        value, gradients = both()
        for peer, run in peers.items():
            their_value, their_gradients = run()
            for ours, theirs in zip(
                (value, *gradients), (their_value, *their_gradients), strict=True
            ):
                error = np.linalg.norm(np.asarray(ours) - np.asarray(theirs))
                assert error <= 1e-2 * np.linalg.norm(np.asarray(theirs)), (
                    f"{name} differs in {peer}"
                )
        times = median_times({"value": functools.partial(own, *given), "ours": both, **peers}, 3)
        alone, ours = times.pop("value"), times.pop("ours")
        row = f"| {name} | {alone:.3g} | {ours:.3g} | {ours / alone:.1f} |"
        if peer := min(times, key=times.get, default=None):
            ratios.append(times[peer] / ours)
            row += f" {times[peer]:.3g} ({peer}) | {ratios[-1]:.2f} |"
        print(row, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
