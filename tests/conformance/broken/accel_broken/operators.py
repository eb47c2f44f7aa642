"""The ways in which a function of numbers goes wrong. Each takes the right one and its operands."""

import functools
import itertools

import numpy as np

from accel_broken.base import cut
from accel_conformance.oracle.intervals import same


def _narrow(x):
    if x.dtype.kind == "f":
        return x.astype("f4").astype(x.dtype) if x.itemsize == 8 else cut(x, 3 * x.itemsize - 1)
    return x.astype(f"{x.dtype.kind}{x.itemsize // 2}").astype(x.dtype) if x.itemsize > 1 else x


def narrowed(right, *operands):
    """Half the bits: float32 keeps those of float16's mantissa."""
    return _narrow(right(*map(_narrow, operands)))


def other_sign(right, *operands):
    """Signed for unsigned, and the reverse."""
    dtype = right(*operands).dtype
    other = {"i": "u", "u": "i"}[operands[0].dtype.kind]
    return right(*(x.view(f"{other}{x.itemsize}") for x in operands)).astype(dtype)


def off_by_one(right, *operands, ulps=1):
    """A float moves towards zero by as many steps as are sure to be too many."""
    y = right(*operands)
    if y.dtype.kind != "f":
        return ~y if y.dtype.kind == "b" else y + y.dtype.type(1)
    return functools.reduce(np.nextafter, [y.dtype.type(0)] * ulps, y)


def skipped(right, *operands):
    """Leaves the first operand where the result belongs."""
    y = right(*operands)
    return np.broadcast_to(operands[0], y.shape).astype(y.dtype)


def _flush(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x) if x.dtype.kind == "f" else x


def flushed(right, *operands):
    return _flush(right(*map(_flush, operands)))


def nan_as_zero(right, *operands):
    return right(*(np.where(x != x, x.dtype.type(0), x) for x in operands))


def operators_for(dtype):
    """Those that make sense for operands of `dtype`."""
    by_kind = {"b": [], "f": [flushed, nan_as_zero]}
    narrows = [narrowed] * (dtype.itemsize > 1)
    return [off_by_one, skipped, *narrows, *by_kind.get(dtype.kind, [other_sign])]


@functools.cache
def _probes(dtype, arity, count):
    """All operands if they have 16 bits between them, and else bit patterns of every length.

    Nothing here comes from the suite, whose gaps must not pass for equivalence.
    """
    bits, rng = np.dtype(f"u{dtype.itemsize}"), np.random.default_rng(0)
    if arity * dtype.itemsize <= 2:
        every = np.arange(2 if dtype.kind == "b" else 256**dtype.itemsize).astype(bits)
        return [x.ravel().view(dtype) for x in np.meshgrid(*[every] * arity)]
    width = 8 * dtype.itemsize
    runs = [(1 << n) - (1 << m) for m, n in itertools.combinations(range(width + 1), 2)]
    runs = np.array([0, *runs], bits)
    drawn = np.frombuffer(rng.bytes(arity * count * bits.itemsize), bits).reshape(arity, count)
    drawn = np.where(rng.random(drawn.shape) < 0.5, drawn, rng.choice(runs, drawn.shape))
    near = drawn[0] ^ (bits.type(1) << rng.integers(width, size=count).astype(bits))
    drawn[-1, ::4] = near[::4]
    return [np.where(x != x, np.nan, x) if dtype.kind == "f" else x for x in drawn.view(dtype)]


def evidence_of_equivalence(operator, right, dtype, arity, stacked):
    """Why `operator` changes no result of `right`, or nothing if it is seen to change one.

    A reduction takes its operands `stacked` in one array.
    """
    for count in (2**12, 2**20):
        operands = _probes(dtype, arity, count)
        operands = [np.stack(operands, -1)] if stacked else operands
        with np.errstate(all="ignore"):
            got, wanted = operator(right, *operands), right(*operands)
        if not same(got, wanted).all():
            return ""
    every = arity * dtype.itemsize <= 2
    return f"the same bits on {'all' if every else 'a sample of'} {len(operands[0]):,} operands"
