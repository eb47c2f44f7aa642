"""Streams of random numbers."""

from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import DTypeLike

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.lang import flat_index, kernel, parallel, random_bits, random_normal, random_uniform
from accel_sdk.units.common import FLOATS, Host, Results, Shape, Steps

UNSIGNED = tuple(map(np.dtype, ["u1", "u2", "u4"]))


def counters_from(counter: Any, count: int) -> Host:
    """`count` places in a stream, from `counter` on."""
    return np.arange(count, dtype=np.uint64) + np.uint64(counter)


def words(seed: int, counters: Host | np.uint64) -> Host:
    """`random_bits` on the host."""
    return np.asarray(ir.PRIMITIVES["random_bits"].numpy(np.uint64(seed), counters))


def uniforms(seed: int, counters: Host) -> Host:
    """`random_uniform` on the host."""
    return (words(seed, counters) >> 8) / 2**24


def _check_dtype(unit: "Stream", _: object, dtype: DTypeLike) -> None:
    if dtype is None or np.dtype(dtype) not in unit.dtypes:
        names = ", ".join(option.name for option in unit.dtypes)
        raise accel.DTypeError(f"{type(unit).__name__} makes {names}, not {dtype!r}")


@accel.define
class Stream(accel.Unit):
    """A unit that fills `y` from its place in a Philox stream."""

    shape: int | Shape
    dtype: DTypeLike = attrs.field(default=np.float32, validator=_check_dtype)
    seed: int | None = None
    y: accel.Array = accel.output(lambda unit: unit.shape, "dtype")
    counter: accel.Array = accel.state("", np.uint64)

    dtypes: ClassVar[tuple[np.dtype[Any], ...]] = FLOATS

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        """The counter starts just short of a carry, or of the stream's end."""
        raw = draw.choice(None, None, *(dtype for dtype in cls.dtypes if dtype not in FLOATS))
        counter = draw.choice(0, 2**34, 2**64) - draw.size(0, 9)
        return {
            "shape": tuple(draw.size() for _ in range(draw.choice(2, 1, 0))),
            "dtype": draw.dtype if raw is None else raw,
            "counter": np.array(counter % 2**64, np.uint64),
        }

    def _advanced(self, counter: Host) -> Host:
        return np.array((int(counter) + self.y.size) % 2**64, np.uint64)


@kernel
def uniform(y, counter, seed, low, span, top):
    start = counter[()]
    for i in parallel(y.shape):
        drawn = random_uniform(seed, start + flat_index(i, y.shape))
        y[i] = min(low + span * float(drawn), top)
    counter[()] = start + y.size


@kernel
def uniform_bits(y, counter, seed):
    start = counter[()]
    for i in parallel(y.shape):
        y[i] = random_bits(seed, start + flat_index(i, y.shape))
    counter[()] = start + y.size


@accel.define
class Uniform(Stream):
    """Each run fills `y` with new uniform random numbers, which are the same on every device.

    - `shape`, `dtype`: those of `y`. Floats have 24 random bits each. uint8, uint16 and uint32 give
      raw bits, over the dtype's whole range.
    - `low`, `high`: the range of floats, which includes `low` but not `high`.
    - `seed`: the key of the generator, Philox4x32-10. By default it comes from the unit's name.

    `counter` is how many numbers were drawn so far, so a clone or a restored unit carries on.
    """

    low: float = 0.0
    high: float = 1.0

    dtypes = FLOATS + UNSIGNED

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        given, low = super().example(draw), draw.real(-3, 3)
        ends = (low, low + draw.real(0.1, 5)) if given["dtype"] in FLOATS else (0, 1)
        return given | {"low": ends[0], "high": ends[1]}

    def _top(self) -> float:
        """The largest number below `high`, to which rounding could otherwise carry a draw."""
        dtype = self.y.dtype
        largest = float(np.finfo(dtype).max)
        if not (-largest <= self.low < self.high <= largest and self.high - self.low <= largest):
            raise accel.UsageError(
                f"low={self.low} and high={self.high}, but `low` must be less than "
                f"`high`, and both and their difference must be finite {dtype} values"
            )
        top = dtype.type(self.high)
        return float(top if float(top) < self.high else np.nextafter(top, dtype.type(-np.inf)))

    def steps(self) -> Steps:
        stream = self.y, self.counter, np.uint64(self.random_seed)
        if self.y.dtype in FLOATS:
            yield uniform.bind(*stream, float(self.low), float(self.high - self.low), self._top())
        elif (self.low, self.high) == (0, 1):
            yield uniform_bits.bind(*stream)
        else:
            raise accel.UsageError(
                f"the dtype {self.y.dtype} gives raw bits, and takes no `low` or "
                "`high`: use a float dtype for a range"
            )

    def reference(self, counter: Host) -> Results:
        stream = self.random_seed, counters_from(counter, self.y.size)
        if self.y.dtype in FLOATS:
            y = np.minimum(self.low + (self.high - self.low) * uniforms(*stream), self._top())
        else:
            y = words(*stream).astype(self.y.dtype)
        return {"y": y.reshape(self.y.shape), "counter": self._advanced(counter)}


@kernel
def normal(y, counter, seed, mean, deviation):
    start = counter[()]
    for i in parallel(y.shape):
        y[i] = mean + deviation * float(random_normal(seed, start + flat_index(i, y.shape)))
    counter[()] = start + y.size


@accel.define
class Normal(Stream):
    """Each run fills `y` with new normal random numbers, of this `mean` and standard `deviation`.

    They come by Box and Muller's method from 24-bit uniforms, so none lies beyond 5.8 deviations.
    `shape`, `dtype`, `seed` and `counter` are as for `Uniform`, but the dtype must be a float.
    """

    mean: float = 0.0
    deviation: float = attrs.field(default=1.0, validator=attrs.validators.ge(0))

    def steps(self) -> Steps:
        seed = np.uint64(self.random_seed)
        yield normal.bind(self.y, self.counter, seed, float(self.mean), float(self.deviation))

    def reference(self, counter: Host) -> Results:
        pairs = uniforms(self.random_seed, counters_from(2 * int(counter) % 2**64, 2 * self.y.size))
        unit = np.sqrt(-2 * np.log(1 - pairs[::2])) * np.cos(2 * np.pi * pairs[1::2])
        y = self.mean + self.deviation * unit.reshape(self.y.shape)
        return {"y": y, "counter": self._advanced(counter)}
