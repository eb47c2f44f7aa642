"""Runs a kernel's text as plain Python. Nothing here comes from the compiler or from `lang`."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from accel_conformance.oracle.structs import returned

RESULT = "the result"  # no argument's name has a space


class Undefined(Exception):
    """Python gives no one answer for these arguments, so any device may differ from it."""


def _require_exact(magnitude: Any, dtype: np.dtype[Any]) -> None:
    """All floats here are integers, which add exactly in any order while they are small."""
    if not magnitude < 2 ** np.finfo(dtype).nmant:
        raise Undefined(f"a {dtype} may have been rounded")


def _sum(terms: Iterable[Any]) -> Any:
    terms = list(terms)
    if terms and isinstance(terms[0], np.floating):
        _require_exact(np.abs(terms).sum(dtype=float), terms[0].dtype)
    return sum(terms)


def _parallel(*extents: Any) -> Iterable[Any]:
    if isinstance(extents[0], tuple):
        return itertools.product(*map(range, extents[0]))
    return itertools.product(*map(range, extents)) if extents[1:] else range(extents[0])


def _atomic(op: Callable[[Any, Any], Any], array: Any, index: Any, value: Any) -> Any:
    old = array[index]
    array[index] = op(old, value)
    return old


def _atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    bits = array.dtype.type(expected).tobytes()
    return _atomic(lambda old, new: new if old.tobytes() == bits else old, array, index, value)


def _random_bits(seed: int, counter: int) -> np.uint32:
    """Philox4x32-10."""
    word = 2**32
    (k1, k0), (c1, c0), c2, c3 = divmod(seed, word), divmod(counter // 4, word), 0, 0
    for _ in range(10):
        p, q = divmod(c0 * 0xD2511F53, word), divmod(c2 * 0xCD9E8D57, word)
        c0, c1, c2, c3 = q[0] ^ c1 ^ k0, q[1], p[0] ^ c3 ^ k1, p[1]
        k0, k1 = (k0 + 0x9E3779B9) % word, (k1 + 0xBB67AE85) % word
    return np.uint32((c0, c1, c2, c3)[counter % 4])


class _NoWrapping(np.ndarray[Any, Any]):
    """As in the language, an index that turns out negative is out of range."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(_unwrapped(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(_unwrapped(index), value)


def _unwrapped(index: Any) -> Any:
    if np.any(np.less(index, 0)):
        raise IndexError(index)
    return index


NAMES: dict[str, Any] = {
    "np": np,
    "kernel": lambda function=None, **options: function or NAMES["kernel"],
    "function": lambda function: function,
    "parallel": _parallel,
    "local": np.zeros,
    "sum": _sum,
    "argmax": lambda terms: int(np.argmax(list(terms))),
    "argmin": lambda terms: int(np.argmin(list(terms))),
    "atomic_add": functools.partial(_atomic, operator.add),
    "atomic_max": functools.partial(_atomic, max),
    "atomic_min": functools.partial(_atomic, min),
    "atomic_exchange": functools.partial(_atomic, lambda old, new: new),
    "atomic_cas": _atomic_cas,
    "random_bits": _random_bits,
}


def results(
    source: str, arguments: Mapping[str, Any], wraps: bool = False
) -> dict[str, Any] | None:
    """The arrays as `drawn` in `source` leaves them and its `RESULT`, or None for a bad index."""
    arrays = {name: a.copy() for name, a in arguments.items() if isinstance(a, np.ndarray)}
    names = dict(NAMES)
    given = {**arguments, **arrays}
    is_empty = any(type(size) is int and not size for size in arguments.values())
    if is_empty and not wraps:  # `n - 1` is then -1
        names["local"] = lambda *shape_and_dtype: np.zeros(*shape_and_dtype).view(_NoWrapping)
        given |= {name: array.view(_NoWrapping) for name, array in arrays.items()}
    exec(source, names)
    drawn: Any = names["drawn"]
    try:
        with np.errstate(all="ignore", invalid="raise"):
            result = drawn(**given)
    except IndexError:
        return None
    except (ArithmeticError, ValueError, NameError) as error:  # such as the `max` of nothing
        raise Undefined(str(error)) from error
    for array in (*arrays.values(), *returned(result).values()):
        if array.dtype.kind in "fc":
            _require_exact(np.abs(array).max(initial=0), array.dtype)
    return arrays if result is None else arrays | {RESULT: result}
