"""Runs a kernel's text as plain Python in extended precision, for finite differences of it.

Differences can follow `stop_gradient` and `custom_vjp` too. The first run records each such call.
In a later run nearby, the call is replaced by the tangent that its rule describes.
"""

import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from accel_conformance.oracle import plain_python
from accel_conformance.oracle.differences import Named
from accel_conformance.oracle.structs import returned

WIDE = np.longdouble
_LARGEST_ANGLE = 1e9


def _periodic(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NaN for a huge angle. A step would span many periods, and so miss the slope unawares."""
    return lambda x: function(np.where(np.abs(x) > _LARGEST_ANGLE, np.nan, x)[()])


_OWN = {"float32": WIDE, "float64": WIDE, "sin": _periodic(np.sin), "cos": _periodic(np.cos)}
_NUMPY = types.SimpleNamespace(**vars(np) | _OWN)


@attrs.define
class _Helper:
    """Its rule, if it gets one, must treat each element alone."""

    run: "WideRun"
    body: Callable[..., Any]
    rule: Callable[..., Any] | None = None

    def custom_vjp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        self.rule = rule
        return rule

    def __call__(self, *args: Any) -> Any:
        if self.rule is None:
            return self.body(*args)
        first = self.run.at_first(args)
        partials = self.rule(*first, WIDE(1))
        return self.body(*first) + sum(
            p * (x - a) for p, x, a in zip(partials, args, first, strict=True)
        )


@attrs.define
class WideRun:
    """`drawn` in `source`, as a function from some of its `arguments` to its floats by name."""

    source: str
    arguments: Mapping[str, Any]
    _recorded: list[tuple[Any, ...]] = attrs.Factory(list)
    _replay: Iterator[tuple[Any, ...]] | None = None

    def at_first(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments that this call had in the first run."""
        if self._replay is None:
            self._recorded.append(tuple(np.copy(each)[()] for each in args))
            return self._recorded[-1]
        return next(self._replay, args)

    def __call__(self, point: Named) -> Named:
        """Gives nothing if Python raises."""
        names: dict[str, Any] = plain_python.NAMES | {"np": _NUMPY, "sum": sum}
        names["function"] = lambda body: _Helper(self, body)
        names["stop_gradient"] = lambda value: self.at_first((value,))[0].copy()
        exec(self.source, names)
        given = {}
        for name, value in self.arguments.items():
            own = np.array(point.get(name, value))
            own = own.astype(WIDE) if own.dtype.kind == "f" else own
            given[name] = (
                own if isinstance(value, np.ndarray) else value if type(value) is int else own[()]
            )
        try:
            with np.errstate(all="ignore"):
                found = given | returned(names["drawn"](**given))
        except (ArithmeticError, IndexError, NameError, ValueError):
            return {}
        finally:
            self._replay = iter(self._recorded)
        return {n: np.array(x, WIDE) for n, x in found.items() if np.asarray(x).dtype.kind == "f"}
