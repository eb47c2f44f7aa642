"""Atomics that give the old value, with few and many rivals for each element."""

import functools
from collections.abc import Iterator

import numpy as np

import accel_sdk as accel
from accel_conformance.checks.batching import Check, dtypes_of
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import Example, factory
from accel_conformance.oracle.histories import History, check_history
from accel_sdk import ir

_OPS = "add", "min", "max", "exchange", "cas"
_DTYPES = [dtype for dtype in ir.DTYPES if dtype.itemsize >= 4]
# Updates, elements, and turns of other work, without which a CPU may leave all to one core.
_SIZES = (2, 2, 0), (33, 5, 0), (301, 301, 1), (70_001, 3, 0), (20_011, 7, 200)

_UPDATES = """\
@kernel
def fetches(at, expected, value, y, old, noise, turns):
    for i in parallel(len(at)):
        for k in range(turns):
            noise[i] = noise[i] * 3 + k
        old[0, i] = atomic_add(y, (0, at[i]), value[0, i])
        old[1, i] = atomic_min(y, (1, at[i]), value[1, i])
        old[2, i] = atomic_max(y, (2, at[i]), value[2, i])
        old[3, i] = atomic_exchange(y, (3, at[i]), value[3, i])
        old[4, i] = atomic_cas(y, (4, at[i]), expected[i], value[4, i])
"""

_PLACES = """\
@kernel
def fetch_places(count, owner, seen, y):
    first = atomic_add(count, 0, 2)
    won = 0
    for i in parallel(len(seen)):
        seen[atomic_add(count, 1, 1)] += first
        if atomic_cas(owner, i % len(owner), 0, 1) == 0:
            won += 1
    for i in parallel(len(y)):
        own = local(1, np.int32)
        while atomic_add(own, 0, 1) < i % 5:
            y[i] += 1
        y[i] += sum(atomic_exchange(own, 0, 9) for k in range(3))
    count[2] = won + sum(atomic_max(count, 3, 1) for k in range(len(seen)))
"""
_PLACES_RECIPE = """\
count, owner = np.array([5, 0, 0, 0], np.int32), np.zeros(3, np.int32)
seen, y = np.zeros((2, {n}), np.int32)
turns = np.arange({n}) % 5
wanted = dict(count=[7, {n}, {n} + 2, 1], owner=owner + 1, seen=seen + 5, y=2 * turns + 19)
"""


def _example(dtype: ir.DType, count: int, elements: int, turns: int) -> Example:
    rng, shape = np.random.default_rng(count), (len(_OPS), elements + count)
    if dtype.kind == "f":
        numbers = rng.standard_normal(shape).astype(dtype)
        few = np.array([0.0, -0.0, np.nan, 1, 1 + np.finfo(dtype).eps], dtype)
    else:
        limits = np.iinfo(dtype)
        numbers = rng.integers(limits.min, limits.max, shape, dtype)
        few = np.array([0, 1, limits.max, limits.max // 2 + 1], dtype)
    numbers[-1] = rng.choice(few, shape[1])  # so that a cas often finds what it expects
    return factory(_UPDATES)(
        at=rng.integers(0, elements, count, np.int32),
        expected=rng.choice(few, count),
        value=numbers[:, elements:].copy(),
        y=numbers[:, :elements].copy(),
        old=values.poison((len(_OPS), count), dtype),
        noise=np.zeros(count, np.int32),
        turns=turns,
    )


def check_updates(device: accel.Device, dtype: str, count: int, elements: int, turns: int) -> None:
    """Each of three launches starts from what the last one left."""
    example = _example(np.dtype(dtype), count, elements, turns)
    (step, padded), hosts = example.bind(device), example.hosts
    first = hosts["y"]
    for launch in range(1, 4):
        step()
        what = f"{step.name}, launch {launch}"
        last, old = (padded[name].checked(what, name) for name in ("y", "old"))
        for n, op in enumerate(_OPS):
            operands = hosts["at"], hosts["expected"], hosts["value"][n]
            check_history(what, History(op, first[n], last[n], *operands, old[n]))
        first = last


def _script(device: accel.Device, *arguments: object) -> str:
    return (
        f"import accel_sdk as accel\nfrom {__name__} import check_updates\n\n"
        f"check_updates(accel.device({device.spec!r}), *{arguments!r})\n"
    )


def _updates(dtype: ir.DType, context: Context) -> None:
    context.device.require(dtype)
    for sizes in _SIZES:
        with context.example(functools.partial(_script, context.device, dtype.name, *sizes)):
            check_updates(context.device, dtype.name, *sizes)
        context.score.decided += len(_OPS) * sizes[0]


def _places(context: Context) -> None:
    for n in (3, 301, 70_001):
        check_recipe(context, factory(_PLACES), _PLACES_RECIPE.format(n=n))


def _kernels(context: Context) -> Iterator[Example]:
    return (_example(dtype, *_SIZES[0]) for dtype in dtypes_of(context.device, _DTYPES))


def checks() -> Iterator[Check]:
    """In a group of their own, as a device that lacks them would refuse a whole build."""
    for dtype in _DTYPES:
        yield Check(f"fetch/{dtype}", functools.partial(_updates, dtype), "fetches", _kernels)
    yield Check("fetch/places", _places, "fetches", _kernels)
