"""Random numbers. These checks belong to the reductions."""

import functools
from collections.abc import Iterator

import numpy as np

from accel_conformance.checks.batching import Check
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import Example, factory
from accel_conformance.inputs.scripts import define
from accel_conformance.inputs.values import CHUNKS, EDGES, WIDE
from accel_conformance.oracle.compare import blaming, expect
from accel_sdk import ir

_DISTRIBUTIONS = ("bits", "uniform", "normal")

_RANDOM = """\
@kernel
def random_{0}_of(seed, first, y):
    for i in parallel(len(y)):
        y[i] = random_{0}(seed, first + np.uint64(i))
"""


def _drawing(what: str, size: int, rng: np.random.Generator) -> Example:
    seed = rng.integers(2**64, dtype=np.uint64)
    first = np.uint64((0, 2**32 - 3, 2**34 - 3, 2**63 + int(rng.integers(2**62)))[size % 4])
    y = values.poison((size,), np.dtype(np.uint32 if what == "bits" else np.float32))
    return Example.of(define(_RANDOM.format(what)), seed, first, y)


def _kernels(context: Context) -> Iterator[Example]:
    return (_drawing(what, 2, context.rng()) for what in _DISTRIBUTIONS)


def _random(what: str, context: Context) -> None:
    sizes = (*context.by_level(EDGES[::3], (*EDGES, *CHUNKS[:2])), WIDE + 2)
    context.sweep(sizes, lambda size, rng: _drawing(what, size, rng).check(context))


# The known answers of Philox4x32-10 in Random123: counter, key and result.
_VECTORS = (
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
)

_FIRST_VECTOR = """\
seed, first, y = np.uint64(0), np.uint64(0), np.zeros(4, np.uint32)
wanted = {{"y": [{}]}}
"""


def _philox(context: Context) -> None:
    """Only the first vector's counter fits `random_bits`. The others check the reference."""
    for vector in _VECTORS:
        counter, key, result = (tuple(np.uint64(int(w, 16)) for w in t.split()) for t in vector)
        expect(ir.philox(counter, key) == result, f"the reference misses the vector {vector}")
    words = ", ".join(f"0x{word}" for word in _VECTORS[0][2].split())
    with blaming("not Philox4x32-10"):
        check_recipe(context, factory(_RANDOM.format("bits")), _FIRST_VECTOR.format(words))


def checks() -> Iterator[Check]:
    for what in _DISTRIBUTIONS:
        yield Check(f"random/{what}", functools.partial(_random, what), "random", _kernels)
    yield Check("random/philox-vectors", _philox, "random", _kernels)
