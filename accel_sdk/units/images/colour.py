"""The kernels for a picture's values: colour spaces, in OpenCV's 8-bit ranges, and normalising."""

from typing import Literal, TypeAlias

from accel_sdk.lang import Const, cbrt, clip, exp, function, kernel, parallel, rint, sqrt

Space: TypeAlias = Literal["RGB", "BGR", "RGBA", "BGRA", "GRAY", "HSV", "YCR_CB", "LAB", "LUV"]

TO_XYZ = (
    (0.412453, 0.357580, 0.180423),
    (0.212671, 0.715160, 0.072169),
    (0.019334, 0.119193, 0.950227),
)
WHITE = tuple(map(sum, TO_XYZ))
FLAT = 0.01  # a range of fewer levels than this is only rounding


def channels(space: Space) -> int:
    return {"GRAY": 1, "RGBA": 4, "BGRA": 4}.get(space, 3)


@function
def grey(r, g, b):
    """0.299 r + 0.587 g + 0.114 b, arranged so that a grey stays exactly what it is."""
    return g + 0.299 * (r - g) + 0.114 * (b - g)


@function
def hsv(red, green, blue):
    r, g, b = rint(red), rint(green), rint(blue)  # or rounding errors would give greys a hue
    value = max(r, g, b)
    chroma = value - min(r, g, b)
    sixths = g - b if value == r else b - r + 2 * chroma if value == g else r - g + 4 * chroma
    hue = 30 * (sixths + 6 * chroma if sixths < 0 else sixths) / max(chroma, 1)
    return hue, 255 * chroma / max(value, 1), value


@function
def ycrcb(r, g, b):
    luma = grey(r, g, b)
    return luma, min(0.713 * (r - luma) + 128, 255), min(0.564 * (b - luma) + 128, 255)


@function
def light(level):
    """Undoes sRGB's gamma."""
    value = level / 255
    return value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4


@function
def mix(shares, r, g, b):
    return shares[0] * r + shares[1] * g + shares[2] * b


@function
def xyz(red, green, blue):
    rgb = light(red), light(green), light(blue)
    return mix(TO_XYZ[0], *rgb), mix(TO_XYZ[1], *rgb), mix(TO_XYZ[2], *rgb)


@function
def perceived(value):
    return cbrt(value) if value > (6 / 29) ** 3 else value * (29 / 6) ** 2 / 3 + 4 / 29


@function
def lab(r, g, b):
    x, y, z = xyz(r, g, b)
    fx, fy, fz = perceived(x / WHITE[0]), perceived(y), perceived(z / WHITE[2])
    return 2.55 * (116 * fy - 16), 500 * (fx - fy) + 128, 200 * (fy - fz) + 128


@function
def chromaticity(x, y, z):
    total = x + 15 * y + 3 * z + 1e-7  # black has none, and its lightness is zero anyway
    return 4 * x / total, 9 * y / total


@function
def luv(r, g, b):
    x, y, z = xyz(r, g, b)
    lightness = 116 * perceived(y) - 16
    (u, v), (white_u, white_v) = chromaticity(x, y, z), chromaticity(*WHITE)
    u, v = 13 * lightness * (u - white_u), 13 * lightness * (v - white_v)
    return 2.55 * lightness, (u + 134) * (255 / 354), (v + 140) * (255 / 262)


@kernel
def convert(picture, y, space: Const[Space]):
    for i in parallel(y.shape[:3]):
        r, g, b = picture[i, 0], picture[i, 1], picture[i, 2]
        if space == "GRAY":
            y[i, 0] = grey(r, g, b)
        elif space == "HSV":
            y[i, 0], y[i, 1], y[i, 2] = hsv(r, g, b)
        elif space == "YCR_CB":
            y[i, 0], y[i, 1], y[i, 2] = ycrcb(r, g, b)
        elif space == "LAB":
            y[i, 0], y[i, 1], y[i, 2] = lab(r, g, b)
        elif space == "LUV":
            y[i, 0], y[i, 1], y[i, 2] = luv(r, g, b)
        else:
            y[i, 0], y[i, 1], y[i, 2] = (b, g, r) if "BGR" in space else (r, g, b)
        if space in ("RGBA", "BGRA"):
            y[i, 3] = picture[i, 3]


@function
def grey_at(picture, n, i, j):
    at = n, clip(i, 0, picture.shape[1] - 1), clip(j, 0, picture.shape[2] - 1)
    return grey(picture[at, 0], picture[at, 1], picture[at, 2])


@kernel
def sobel(picture, y):
    """The length of the 3 x 3 gradient of grey. Beyond the picture, its edge repeats."""
    for n, i, j in parallel(y.shape):
        down = right = 0.0
        for k in range(-1, 2):
            weight = 2 - abs(k)
            down += weight * (grey_at(picture, n, i + 1, j + k) - grey_at(picture, n, i - 1, j + k))
            right += weight * (
                grey_at(picture, n, i + k, j + 1) - grey_at(picture, n, i + k, j - 1)
            )
        y[n, i, j] = sqrt(down * down + right * right)


@kernel
def spread_rows(x, y):
    """Each row from -1 to 1, or zero if it is flat but for rounding errors."""
    for n in parallel(len(x)):
        low = min(x[n, k] for k in range(x.shape[1]))
        high = max(x[n, k] for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[n, k] = 2 * (x[n, k] - low) / (high - low) - 1 if high - low > FLAT else 0


@kernel
def softmax_rows(x, y):
    for n in parallel(len(x)):
        peak = max(x[n, k] for k in range(x.shape[1]))
        total = sum(exp(x[n, k] - peak) for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[n, k] = exp(x[n, k] - peak) / total
