"""The kernels that scale, crop, mirror and rotate a batch of patches."""

from accel_sdk.lang import clip, floor, function, kernel, parallel, sample

TAPS = 8  # the cubic spans 4 steps, and a step is under 2 pixels


@function
def cubic(distance):
    """The filter of Keys (1981), with a = -0.5."""
    d = min(abs(distance), 2)
    return (1.5 * d - 2.5) * d * d + 1 if d < 1 else ((2.5 - 0.5 * d) * d - 4) * d + 2


@function
def tap(pixel, centre, width, extent):
    return cubic((pixel + 0.5 - centre) / width) if 0 <= pixel < extent else 0


@kernel
def cubic_taps(spans, firsts, taps):
    """The filter widens with the step, against aliasing. Outside the image all taps are zero."""
    for n, i in parallel(firsts.shape):
        origin, step, extent = spans[n, 0], spans[n, 1], spans[n, 2]
        centre, width = origin + (i + 0.5) * step, max(abs(step), 1)
        first = floor(centre - 2 * width + 0.5)
        firsts[n, i] = first
        total = sum(tap(first + t, centre, width, extent) for t in range(TAPS))
        for t in range(TAPS):
            inside = 0 <= centre < extent
            taps[n, i, t] = tap(first + t, centre, width, extent) / total if inside else 0


@kernel
def resample(x, firsts, taps, y):
    """Along axis 1."""
    last = x.shape[1] - 1
    for n, i in parallel(y.shape[:2]):
        first = firsts[n, i]
        for j in parallel(y.shape[2:]):
            total = 0.0
            for t in range(TAPS):
                total += taps[n, i, t] * x[n, clip(first + t, 0, last), j]
            y[n, i, j] = total


@function
def turned(canvas, turns, n, i, j, c):
    """A value of canvas `n`, rotated about its centre by the cosine and sine in `turns`."""
    if turns is None:
        return canvas[n, i, j, c]
    height, width = canvas.shape[1:3]
    cosine, sine = turns[n, 0], turns[n, 1]
    down, right = i + 0.5 - height / 2, j + 0.5 - width / 2
    at = sine * right + cosine * down + height / 2, cosine * right - sine * down + width / 2
    return sample(canvas, at, address="border", layer=n, channel=c)


@kernel
def turn_onto(canvas, turns, background, y):
    """Rotates each canvas, and lets the background show where it is uncovered."""
    batch, height, width, channels = y.shape
    for n, i, j in parallel(batch, height, width):
        showing = 1 - clip(turned(canvas, turns, n, i, j, channels) / 255, 0, 1)
        for c in range(channels):
            colour = turned(canvas, turns, n, i, j, c) + showing * background[i, j, c]
            y[n, i, j, c] = clip(colour, 0, 255)
