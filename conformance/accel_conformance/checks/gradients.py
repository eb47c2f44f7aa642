"""Holds a unit's `backward` to finite differences of the unit itself."""

from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.unit_examples import arrays_at, by_port, settings_of
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import ConformanceError, Score, element, expect

_PROBES = 3  # elements of each port


def _rebuilt(unit: accel.Unit, precision: type | None, rng: np.random.Generator) -> Any:
    """The unit on numpy, with fresh floats: a drawn zero or tie would sit on a kink."""
    settings, hosts = {name: getattr(unit, name) for name in settings_of(type(unit))}, {}
    for label, array in arrays_at(unit, "input", "state", "parameter"):
        name, host = label.partition("[")[0], array.numpy()
        if host.dtype.kind == "f":
            host = host.astype(precision or host.dtype)
            if unit.ports()[name].role != "state":
                host = values.filled("normal", host.shape, host.dtype, rng, unit.valid_range(name))
        hosts[label] = host
    return type(unit)(name=unit.name, **settings, **by_port(hosts)).init("numpy")


def check_gradients(original: accel.Unit, rng: np.random.Generator, score: Score) -> None:
    try:
        start = _rebuilt(original, np.float64, rng)
    except accel.DTypeError:
        start = _rebuilt(original, None, rng)
    unit, name = start.clone(), type(original).__name__
    unit.run()
    outputs = {label: a for label, a in arrays_at(unit, "output") if a.dtype.kind == "f"}
    if not outputs:
        return
    y = outputs.get("y", next(iter(outputs.values())))
    dy = rng.standard_normal(y.shape).astype(y.dtype)
    backward = unit.backward(unit.device.array(dy)).init(unit.device)
    backward.run()
    gradients = {label: array.numpy() for label, array in arrays_at(backward, "output")}
    ports = {n: a for n, a in arrays_at(unit, "input", "parameter") if f"d{n}" in gradients}
    expect(ports, f"{name}.backward has no output `dp` for any port `p`")
    state, centre = start.state_dict(), y.numpy().astype(np.float64)

    def rise(array: accel.Array, host: Host, at: tuple[int, ...], step: float) -> float:
        moved = host.copy()
        moved[at] += step
        unit.load_state_dict(state)
        array[...] = moved
        unit.run()
        array[...] = host
        return float(((y.numpy() - centre) * dy).sum() / (moved[at] - host[at]))

    for label, array in ports.items():
        host, gradient = array.numpy(), gradients[f"d{label}"]
        expect(gradient.shape == host.shape, f"{name}: d{label} has not the shape of {label}")
        if host.dtype.kind != "f":
            continue
        # This step balances truncation against rounding. The slope lies between the one-sided
        # differences but for a term of that order, unless it bends both ways within a step.
        step = float(max(np.finfo(host.dtype).eps, np.finfo(y.dtype).eps)) ** (1 / 3)
        # The last element is the first that a loop which stops short leaves out.
        probes = [*rng.permutation(host.size)[: _PROBES - 1], *range(host.size)[-1:]]
        for flat in dict.fromkeys(probes):
            at = tuple(map(int, np.unravel_index(flat, host.shape)))
            ahead, behind = (rise(array, host, at, h) for h in (step, -step))
            slope = (ahead + behind) / 2
            radius = abs(ahead - behind) + step * (abs(slope) + np.abs(centre * dy).sum() + step)
            if not np.isfinite(radius):
                score.undecided += 1
            elif abs(gradient[at] - slope) <= radius:
                score.decided += 1
            else:
                raise ConformanceError(
                    f"the gradient of {name} is wrong: {element(f'd{label}', at)} is "
                    f"{gradient[at]:.6g}, but finite differences give {slope:.6g} ± {radius:.1g}"
                )
