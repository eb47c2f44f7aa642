"""The kernels of `geometry` and `colour` again, in plain NumPy, for one sample."""

import numpy as np

from accel_sdk.units.common import Host
from accel_sdk.units.images.colour import FLAT, TO_XYZ, Space
from accel_sdk.units.images.framing import Patch, Span

_GREY = np.array([0.299, 0.587, 0.114])


def _scaling(span: Span, count: int, length: int) -> Host:
    """The matrix that takes `length` pixels to `count`."""
    origin, step, extent = np.array(span, np.float32)  # as the device gets them
    centres = origin + (np.arange(count)[:, None] + 0.5) * step
    d = np.abs(np.arange(length) + 0.5 - centres) / max(abs(step), 1)
    near, far = np.polyval([1.5, -2.5, 0, 1], d), np.polyval([-0.5, 2.5, -4, 2], d)
    weights = np.select([d < 1, d < 2], [near, far])
    inside = (centres >= 0) & (centres < extent)
    return np.asarray(inside * weights / np.where(inside, weights.sum(1, keepdims=True), 1))


def _rotated(canvas: Host, angle: float) -> Host:
    centre = np.reshape(canvas.shape[:2], (2, 1, 1)) / 2 - 0.5
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    at = np.tensordot(turn, np.indices(canvas.shape[:2]) - centre, 1) + centre
    rotated, padded = np.zeros_like(canvas), np.pad(canvas, ((1, 1), (1, 1), (0, 0)))
    for corner in np.ndindex(2, 2):
        texel = np.floor(at).astype(int) + np.reshape(corner, (2, 1, 1))
        weight = (1 - np.abs(at - texel)).prod(0)
        row, column = (np.clip(texel[k] + 1, 0, padded.shape[k] - 1) for k in (0, 1))
        rotated += weight[..., None] * padded[row, column]
    return rotated


def picture(patch: Patch, background: Host) -> Host:
    down, across = map(_scaling, patch.spans, background.shape, patch.pixels.shape)
    canvas = across @ np.tensordot(down, patch.pixels, 1)
    canvas = _rotated(canvas, patch.sample.angle)
    showing = 1 - np.clip(canvas[..., -1:] / 255, 0, 1)
    return np.asarray(np.clip(canvas[..., :-1] + showing * background, 0, 255))


def _hsv(rgb: Host) -> list[Host]:
    r, g, b = np.moveaxis(rgb := np.rint(rgb), -1, 0)
    value, chroma = rgb.max(-1), np.ptp(rgb, -1)
    hues = np.array([g - b, b - r + 2 * chroma, r - g + 4 * chroma]) / np.maximum(chroma, 1)
    return [30 * (rgb.argmax(-1).choose(hues) % 6), 255 * chroma / np.maximum(value, 1), value]


def _cie(rgb: Host, space: Space) -> list[Host]:
    value = rgb / 255
    light = np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)
    xyz, white = light @ np.transpose(TO_XYZ), np.sum(TO_XYZ, 1)
    ratio = xyz / white
    f = np.where(ratio > 216 / 24389, np.cbrt(ratio), (24389 / 27 * ratio + 16) / 116)
    fx, fy, fz = np.moveaxis(f, -1, 0)
    lightness = 116 * fy - 16
    if space == "LAB":
        return [2.55 * lightness, 500 * (fx - fy) + 128, 200 * (fy - fz) + 128]
    own, neutral = (c[..., :2] * [4, 9] / (c @ [[1], [15], [3]] + 1e-7) for c in (xyz, white))
    u, v = 13 * lightness * np.moveaxis(own - neutral, -1, 0)
    return [2.55 * lightness, (u + 134) * 255 / 354, (v + 140) * 255 / 262]


def coloured(picture: Host, space: Space, sobel: bool) -> Host:
    rgb = picture[..., :3]
    grey = rgb @ _GREY
    if space == "GRAY":
        planes = [grey]
    elif space == "YCR_CB":
        differences = 0.713 * (rgb[..., 0] - grey), 0.564 * (rgb[..., 2] - grey)
        planes = [grey, *(np.minimum(difference + 128, 255) for difference in differences)]
    elif space in ("HSV", "LAB", "LUV"):
        planes = _hsv(rgb) if space == "HSV" else _cie(rgb, space)
    else:
        planes = [picture[..., "RGBA".index(letter)] for letter in space]
    if sobel:
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(grey, 1, "edge"), (3, 3))
        slope = np.outer([1, 2, 1], [-1, 0, 1])
        planes.append(np.hypot(np.tensordot(windows, slope), np.tensordot(windows, slope.T)))
    return np.stack(planes, -1)


def normalised(sample: Host, normalization: str) -> Host:
    """For the kinds that need no statistics."""
    if normalization == "linear":
        span = np.ptp(sample)
        return 2 * (sample - sample.min()) / span - 1 if span > FLAT else np.zeros_like(sample)
    if normalization == "exp":
        return np.asarray((rise := np.exp(sample - sample.max())) / rise.sum())
    return sample
