"""Times a step of examples/fluid.py beside the same fluid in Warp, on the CPU.

Run it with a Python that has both. Warp's threads are its own: it has one on a CPU.
"""

import argparse
import inspect
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import warp as wp

import accel_sdk as accel

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import fluid as ours

wp.set_module_options({"fast_math": True})

wp.config.log_level = wp.LOG_WARNING  # or its banner lands among the figures


@wp.kernel
def densities(
    grid: wp.uint64, x: wp.array(dtype=wp.vec3), reach: float, density: wp.array(dtype=float)
):
    i = wp.hash_grid_point_id(grid, wp.tid())
    total = float(0.0)  # noqa: UP018  (Warp takes a bare literal for a constant)
    for j in wp.hash_grid_query(grid, x[i], reach):
        gap = wp.max(1.0 - wp.length_sq(x[j] - x[i]) / (reach * reach), 0.0)
        total += gap * gap * gap
    density[i] = total


@wp.kernel
def forces(
    grid: wp.uint64,
    x: wp.array(dtype=wp.vec3),
    v: wp.array(dtype=wp.vec3),
    density: wp.array(dtype=float),
    reach: float,
    rest_density: float,
    stiffness: float,
    viscosity: float,
    force: wp.array(dtype=wp.vec3),
):
    i = wp.hash_grid_point_id(grid, wp.tid())
    total = wp.vec3(0.0, 0.0, -9.8)
    own = stiffness * wp.max(density[i] - rest_density, 0.0) / (density[i] * density[i])
    for j in wp.hash_grid_query(grid, x[i], reach):
        d = (x[i] - x[j]) / reach
        if wp.length_sq(d) > 0.0 and wp.length_sq(d) < 1.0:
            near = 1.0 - wp.length(d)
            other = stiffness * wp.max(density[j] - rest_density, 0.0) / (density[j] * density[j])
            total += (own + other) * near * near / (1.0 - near) / reach * d
            total += viscosity * near / density[j] * (v[j] - v[i])
    force[i] = total


@wp.kernel
def move(
    x: wp.array(dtype=wp.vec3),
    v: wp.array(dtype=wp.vec3),
    force: wp.array(dtype=wp.vec3),
    dt: float,
):
    i = wp.tid()
    new = wp.min(wp.max(x[i] + dt * (v[i] + dt * force[i]), wp.vec3(0.0)), wp.vec3(1.0))
    v[i] = (new - x[i]) / dt
    x[i] = new


@wp.kernel
def energy(v: wp.array(dtype=wp.vec3), total: wp.array(dtype=float)):
    wp.atomic_add(total, 0, wp.length_sq(v[wp.tid()]))


@wp.kernel
def move_to(
    x: wp.array(dtype=wp.vec3),
    v: wp.array(dtype=wp.vec3),
    force: wp.array(dtype=wp.vec3),
    dt: float,
    next_x: wp.array(dtype=wp.vec3),
    next_v: wp.array(dtype=wp.vec3),
):
    i = wp.tid()
    new = wp.min(wp.max(x[i] + dt * (v[i] + dt * force[i]), wp.vec3(0.0)), wp.vec3(1.0))
    next_x[i] = new
    next_v[i] = (new - x[i]) / dt


def with_gradient(start, speed, fluid, steps):
    """For gradients.py. Warp's tape needs other arrays and another grid for each step."""
    wp.set_device("cpu")
    n, side = len(start), int(1 / fluid.reach) + 3
    x, v = (
        [wp.array(a, wp.vec3, requires_grad=True) for _ in range(steps + 1)] for a in (start, speed)
    )
    force = [wp.zeros(n, wp.vec3, requires_grad=True) for _ in range(steps)]
    density = [wp.zeros(n, float, requires_grad=True) for _ in range(steps)]
    grids = [wp.HashGrid(side, side, side) for _ in range(steps)]
    total, tapes = wp.zeros(1, float, requires_grad=True), []

    def run():
        total.zero_()
        while tapes:
            tapes.pop().zero()
        with wp.Tape() as tape:
            for t, grid in enumerate(grids):
                grid.build(x[t], fluid.reach)
                wp.launch(densities, n, [grid.id, x[t], fluid.reach, density[t]])
                state = grid.id, x[t], v[t], density[t], fluid.reach
                wp.launch(forces, n, [*state, *fluid[2:], force[t]])
                wp.launch(move_to, n, [x[t], v[t], force[t], fluid.dt, x[t + 1], v[t + 1]])
            wp.launch(energy, n, [v[-1], total])
        tape.backward(total)
        tapes.append(tape)
        return total.numpy()[0], (x[0].grad.numpy(), v[0].grad.numpy())

    return run


def warp_step(x, v, grid, density, force, fluid):
    grid.build(x, fluid.reach)
    wp.launch(densities, len(x), [grid.id, x, fluid.reach, density])
    wp.launch(forces, len(x), [grid.id, x, v, density, fluid.reach, *fluid[2:], force])
    wp.launch(move, len(x), [x, v, force, fluid.dt])


def lines(*functions):
    return sum(len(inspect.getsourcelines(function)[0]) for function in functions)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--across", type=int, default=24)
    start, fluid = ours.column(parser.parse_args().across)
    wp.set_device("cpu")
    device, side = accel.device("cpu"), int(1 / fluid.reach) + 3
    here = device.array(start), device.zeros(start.shape)
    there = wp.array(start, wp.vec3), wp.zeros(len(start), wp.vec3), wp.HashGrid(side, side, side)
    there += wp.zeros(len(start), float), wp.zeros(len(start), wp.vec3)
    times = {"ours": [], "Warp": []}
    for _ in range(8):
        for name, step, state in ("ours", ours.step, here), ("Warp", warp_step, there):
            began = time.perf_counter()
            for _ in range(5):
                step(*state, fluid)
            times[name].append((time.perf_counter() - began) / 5)
    for mine, theirs in zip(here, there, strict=False):  # sorted, as ours changes their order
        np.testing.assert_allclose(*(np.sort(a.numpy(), 0) for a in (mine, theirs)), atol=1e-3)
    mine, theirs = (statistics.median(each[1:]) * 1e3 for each in times.values())
    print(f"{len(start):,} particles: {mine:.1f} ms a step, and {theirs:.1f} in Warp")
    print(f"ratio {theirs / mine:.2f}")
    in_warp = lines(densities.func, forces.func, move.func, warp_step)
    print(f"{lines(ours.neighbours, ours.step.function)} lines, and {in_warp} in Warp")


if __name__ == "__main__":
    main()
