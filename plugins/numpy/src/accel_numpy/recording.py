"""Records the NumPy calls of a small launch, so that repeating it costs no interpretation."""

from collections.abc import Callable
from typing import Any

import numpy as np

_MAX_CALLS, _MAX_BYTES = 2000, 1 << 25  # past these, interpreting is a small part of the cost


class Eager:
    """Makes each call and remembers nothing."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Whatever depends on the contents of memory must be computed through this."""
        return function(*args)

    def source(self, view: Any) -> Any:
        """Marks a view of memory, whose contents differ from launch to launch."""
        return view

    def settled(self, value: Any) -> bool:
        """Whether the evaluator may steer by `value`."""
        return True

    def insist(self, value: Any) -> None:
        """The evaluator has to steer by `value`."""


class Recording(Eager):
    """Calls whose arguments are all the same at each launch are made once, and not recorded."""

    def __init__(self) -> None:
        self.abandoned = False
        self._values: list[Any] = []  # kept alive, so that their ids stay theirs
        self._slots: dict[int, int] = {}  # of those that depend on memory
        self._calls: list[tuple[Callable[..., Any], list[int], int]] = []
        self._bytes = 0

    def _keep(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        if all(map(self.settled, args)):
            return result
        if not isinstance(result, tuple | None):
            result = np.asarray(result).view()  # an identity of its own
        slots = [self._keep(arg) if self.settled(arg) else self._slots[id(arg)] for arg in args]
        self._calls.append((function, slots, slot := self._keep(result)))
        if result is not None:
            self._slots[id(result)] = slot
        self._bytes += getattr(result, "nbytes", 0)
        if len(self._calls) > _MAX_CALLS or self._bytes > _MAX_BYTES:
            self._abandon()
        return result

    def source(self, view: Any) -> Any:
        if not self.abandoned:
            self._slots[id(view)] = self._keep(view)
        return view

    def settled(self, value: Any) -> bool:
        return id(value) not in self._slots

    def insist(self, value: Any) -> None:
        if not self.settled(value):
            self._abandon()

    def _abandon(self) -> None:
        self.abandoned, self._values, self._slots, self._calls = True, [], {}, []

    def replay(self) -> Callable[[], None]:
        results = {slot for *_, slot in self._calls}
        start = [None if slot in results else value for slot, value in enumerate(self._values)]
        last_use = {slot: n for n, (_, slots, _) in enumerate(self._calls) for slot in slots}
        calls = []
        for n, (function, slots, result) in enumerate(self._calls):
            spent = [slot for slot in slots if slot in results and last_use[slot] == n]
            calls.append((function, slots, result, spent))

        def run() -> None:
            values = start.copy()
            for function, slots, result, spent in calls:
                values[result] = function(*map(values.__getitem__, slots))
                for slot in spent:  # so that the next result reuses memory that is in the cache
                    values[slot] = None

        return run
