"""Recovers a fluid's viscosity by gradient descent, from how its particles move after a splash.

The gradient passes back through every step of fluid.py, with its cell list, as that is written.
"""

import argparse

import numpy as np
from command_line import run
from fluid import column, step

import accel_sdk as accel
from accel_sdk.lang import kernel


@kernel(fastmath=True)
def energy(x, v, fluid, steps):
    """The particles' mean kinetic energy after some steps."""
    x, v = x.copy(), v.copy()
    for _ in range(steps):
        step(x, v, fluid)
    return 0.5 * np.mean(np.sum(v**2, axis=1))


@kernel(fastmath=True)
def misfit(x, v, fluid, steps, observed):
    return np.log(energy(x, v, fluid, steps) / observed) ** 2


def main(across: int, steps: int, device: str | None) -> None:
    start, truth = column(across)
    on, stirred = accel.device(device), np.random.default_rng(0).normal(0, 1, start.shape)
    x, v = on.array(start), on.array(stirred, np.float32)
    observed = energy(x, v, truth, steps)

    with_slope = accel.value_and_grad(misfit, "fluid.viscosity")
    guess = truth._replace(viscosity=15.0)
    for turn in range(12):
        loss, slope = with_slope(x, v, guess, steps, observed)
        print(f"{turn:2}: viscosity {guess.viscosity:6.2f}, loss {loss:.2e}")
        if loss < 1e-9:
            break
        # Polyak's step, which needs no rate since the least loss is known to be 0.
        guess = guess._replace(viscosity=float(guess.viscosity - 1.5 * loss / slope))
    print(f"found a viscosity of {guess.viscosity:.1f}, and the truth is {truth.viscosity:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--across", metavar="N", type=int, default=6, help="width, in particles")
    parser.add_argument("--steps", metavar="N", type=int, default=10, help="time steps to simulate")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    arguments = parser.parse_args()
    if min(arguments.across, arguments.steps) < 1:
        parser.error("--across and --steps must be at least 1")
    run(main, **vars(arguments))
