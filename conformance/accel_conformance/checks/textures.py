"""Holds a device's texture hardware to `sample` in software."""

from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import ConformanceError
from accel_sdk.lang import Const, function, kernel, parallel, sample

# OpenCL leaves the precision of addresses and weights undefined. This is the least that Vulkan
# allows the same hardware, and holds for a driver that declares no `filter_bits`.
_LEAST_BITS = 4
_ROUNDING = 16 * float(np.finfo(np.float32).eps)
_PADDING: dict[str, Any] = {
    "clamp": "edge",
    "border": "constant",
    "wrap": "wrap",
    "mirror": "symmetric",
}
_POINTS = 256

# Each costs a build: the shape, the dtype, the addresses, and the texture's other settings.
CASES: list[tuple[tuple[int, ...], str, tuple[str, ...], dict[str, Any]]] = [
    ((5, 1), "f4", ("wrap",), {}),
    ((4, 7, 3), "f4", ("border", "mirror"), {"fill": -2.0}),
    ((6, 3, 4), "u1", ("clamp", "wrap"), {"scaled": True, "normalized": True}),
    ((3, 5, 2), "u1", ("mirror", "border"), {"fill": 300}),
    ((3, 4, 5, 2), "f4", ("wrap", "clamp", "border"), {"normalized": True}),
]


@function
def _place(at, i, dims):  # type: ignore[no-untyped-def]
    if dims == 1:
        return at[i, 0]
    return (at[i, 0], at[i, 1]) if dims == 2 else (at[i, 0], at[i, 1], at[i, 2])


@kernel
def read_texture(texture, at, linear, point, dims: Const):  # type: ignore[no-untyped-def]
    for i, c in parallel(linear.shape):
        place = _place(at, i, dims)
        linear[i, c] = sample(texture, place, filter="linear", channel=c)
        point[i, c] = sample(texture, place, filter="point", channel=c)


def _read(device: accel.Device, image: Host, at: Host, **settings: Any) -> list[Host]:
    texture = accel.Texture(device.array(image), **settings)
    results = [device.empty((len(at), image.shape[-1]), at.dtype) for _ in range(2)]
    read_texture(texture, device.array(at), *results, at.shape[1])
    return [result.numpy() for result in results]


def _radius(texels: Host, address: tuple[str, ...], fill: float, step: float) -> float:
    """A weight that is out by one step moves a value that part of the way to its neighbour."""
    radius = _ROUNDING * max(np.abs(texels).max(), abs(fill))
    for axis, mode in enumerate(address):
        widths = [(int(n == axis),) * 2 for n in range(texels.ndim)]
        padded = np.pad(texels - fill, widths, _PADDING[mode])
        radius += step * np.abs(np.diff(padded, axis=axis)).max()
    return float(radius)


def check_texture(
    device: accel.Device,
    shape: tuple[int, ...],
    dtype: str,
    address: tuple[str, ...],
    settings: dict[str, Any],
    seed: int = 0,
) -> int:
    """Checks one of `CASES`, and returns how many values it compared."""
    rng, extents = np.random.default_rng(seed), np.array(shape[:-1])
    image = rng.uniform(0, 256, shape).astype(dtype)
    # Odd multiples of 1/2048 are off the grid of the weights, and of the texels' edges.
    at = (np.floor(rng.uniform(-2, 3, (_POINTS, len(extents))) * extents * 1024) + 0.5) / 1024
    bits = getattr(device.driver, "filter_bits", None)
    step = 2.0 ** -(bits or _LEAST_BITS)
    if not bits:  # an address may be out by a step too, which near an edge picks another texel
        at = np.floor(at) + step + at % 1 * (1 - 2 * step)
    at[0] = np.nan  # which counts as 0
    at = (at / extents if settings.get("normalized") else at).astype(np.float32)
    wild = np.repeat(np.array([np.inf, -np.inf, 3e38, -1e20], np.float32), len(extents))
    both = np.concatenate([at, wild.reshape(4, -1)])
    got = _read(device, image, both, address=address, hardware=True, **settings)
    exact = _read(accel.device("numpy"), image, at.astype(np.float64), address=address, **settings)

    texels, fill = image / (255.0 if settings.get("scaled") else 1.0), settings.get("fill", 0)
    radii = _radius(texels, address, fill, step), _ROUNDING * bool(settings.get("scaled"))
    low, high = min(texels.min(), fill), max(texels.max(), fill)
    for name, values, wanted, radius in zip(("linear", "point"), got, exact, radii, strict=True):
        # Where a wild coordinate lands is open, but it must be in the image.
        least = np.concatenate([wanted, np.full((4, shape[-1]), low)]) - radius
        most = np.concatenate([wanted, np.full((4, shape[-1]), high)]) + radius
        if len(wrong := np.argwhere(~((least <= values) & (values <= most)))):
            i, c = wrong[0]
            raise ConformanceError(
                f"on {device.spec}, a hardware texture of {image.dtype}{list(shape)} with "
                f"address={address} and {settings} gives {values[i, c]} for a {name} read of "
                f"channel {c} at {both[i]}, and not from {least[i, c]} to {most[i, c]}"
            )
    return sum(values.size for values in got)
