"""The work that a driver has queued: bounded in time and in bytes, and waited for interruptibly."""

from __future__ import annotations

import _thread
import abc
import collections
import contextlib
import ctypes
import functools
import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Generator, Hashable
from typing import Any

import attrs

from accel_sdk.errors import Error
from accel_sdk.runtime.backends.worker import WorkerThread, exit_without_waiting, on_main_thread

# The queue is cut into windows, and the host waits rather than run more than two of them ahead.
_WINDOW_SECONDS = 0.25
_WINDOW_BYTES = 16 << 20  # allocated, which the device may hold until the window's work is done
_UNTIMED = _WINDOW_SECONDS / 4  # what a launch counts for the first time
_REMEMBERED_COSTS = 256

_POLL_SECONDS = 100e-6  # for which polling beats handing a wait to another thread
_DROP_SECONDS = 0.5  # for which dropping borrowed memory waits, to give it back there and then
_EXIT_SECONDS = 0.1  # that work is given to finish after Ctrl-C

_serial = itertools.count(1).__next__
_yield: Callable[[], None] = getattr(os, "sched_yield", lambda: None)


@attrs.define(eq=False)
class _Cost:
    """The most that a launch is thought to take."""

    seconds: float = _UNTIMED
    new: bool = True  # it has never been queued


@attrs.define(eq=False)
class _Window:
    opened: float
    costs: list[_Cost] = attrs.field(factory=list)
    marker: Any = None
    closed: int = 0  # the serial number of that moment


@attrs.frozen(eq=False)
class _Deferred:
    """What the work before `marker` may still need."""

    marker: Any
    owner: object
    number: int = attrs.field(factory=_serial)


class Backlog(abc.ABC):
    """For backends whose driver has a queue: waits that Ctrl-C can end, and a bound on the queue.

    A subclass says how to `mark` a place in the queue, and how to `poll` and `block` on that
    marker. The driver then calls `wait` in place of its own blocking calls, and `queued` and
    `allocating` so that the host stays about half a second, and at most `2 * depth` launches,
    ahead. `hold` keeps dropped memory until the work on it is done. Using it is optional.
    """

    def __init__(self, depth: int) -> None:
        self._least = _WINDOW_SECONDS / depth
        self._costs = functools.lru_cache(_REMEMBERED_COSTS)(lambda key: _Cost())
        self._closed, self._open = _Window(0), _Window(time.perf_counter())
        self._left = _WINDOW_SECONDS  # of the open window
        self._held: dict[int, object] = {}
        self._deferred: collections.deque[_Deferred] = collections.deque()
        self._passed = 0  # the work that was queued before this serial number is done
        self._worker, self._process = WorkerThread(), os.getpid()
        self._interrupted = False  # whether the last wait was

    @abc.abstractmethod
    def mark(self) -> Any:
        """Returns a marker, such as an event, that follows all the work queued so far."""

    @abc.abstractmethod
    def poll(self, marker: Any) -> bool:
        """Whether the work before `marker` is done. It does not wait."""

    @abc.abstractmethod
    def block(self, marker: Any) -> None:
        """Waits for the work before `marker`, on any thread, with the GIL released."""

    def cost(self, key: Hashable) -> Any:
        """What to give `queued` for a launch. Those with equal keys take about as long."""
        return self._costs(key)

    def queued(self, cost: Any) -> None:
        """Call it after each launch, with its `cost`. It waits if the host is too far ahead."""
        self._open.costs.append(cost)
        self._left -= cost.seconds
        if cost.new:  # until it has been timed, it must not be queued many times over
            cost.new, cost.seconds = False, _WINDOW_SECONDS
        if self._left <= 0:
            self._next_window()

    def allocating(self, nbytes: int) -> None:
        """Call it before allocating memory that queued work will keep after it is dropped."""
        self._left -= nbytes * (_WINDOW_SECONDS / _WINDOW_BYTES)
        if self._left <= 0:
            self._next_window()

    def _next_window(self) -> None:
        self._open.closed, self._open.marker = _serial(), self.mark()
        window, self._closed = self._closed, self._open
        self._open, self._left = _Window(time.perf_counter()), _WINDOW_SECONDS
        if window.marker is not None:
            waited = self._wait(window.marker)
            self._update_costs(window.costs, waited, time.perf_counter() - window.opened)
            self._passed = window.closed
            self._release()

    def _update_costs(self, costs: list[_Cost], at_least: float, at_most: float) -> None:
        """From how long these launches took together. Any one may have taken all of that."""
        for cost, count in collections.Counter(costs).items():
            if at_least > _WINDOW_SECONDS:
                cost.seconds = max(cost.seconds, at_least / count)
            else:
                cost.seconds = max(min(cost.seconds, at_most / count), self._least)

    def wait(self, marker: Any = None) -> None:
        """Waits for `marker`, or for all work. If interrupted, it keeps `marker` until then."""
        waited = self._wait(self.mark() if marker is None else marker)
        if waited > _WINDOW_SECONDS:
            self._update_costs(self._closed.costs + self._open.costs, waited, math.inf)

    def _wait(self, marker: Any, timeout: float = math.inf) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        try:
            if not self._done_by(marker, start + _POLL_SECONDS):
                self._worker.run(functools.partial(self.block, marker), timeout)
        except BaseException as error:
            self._deferred.append(_Deferred(marker, None))
            self._interrupted |= not isinstance(error, Exception)
            raise
        self._interrupted = False
        if self._deferred:
            self._release()
        return time.perf_counter() - start

    def _done_by(self, marker: Any, deadline: float) -> bool:
        if self._worker.busy:
            return False
        poll, clock = self.poll, time.perf_counter
        if not on_main_thread():  # no signal comes to it, so it may as well block
            deadline = 0
        while not poll(marker):
            if clock() > deadline:
                return False
            _yield()
        return True

    def hold(self, owner: object, nbytes: int, borrowed: bool = True) -> object:
        """Keeps `owner`, which has `nbytes` of memory, alive for as long as queued work may use it.

        Returns a token, to keep with the buffer. `owner` lives until that is dropped and the work
        queued by then is done. If `owner` is `borrowed` from other code, dropping the token waits a
        little for that work.
        """
        self.allocating(nbytes)
        self._held[key := _serial()] = owner
        return self.on_drop(functools.partial(self._retire, key, borrowed))

    def _retire(self, key: int, patient: bool) -> None:
        patient = patient and not self._interrupted and not self._worker.busy
        with contextlib.suppress(Error, TimeoutError):
            self._deferred.append(_Deferred(marker := self.mark(), self._held.pop(key)))
            if patient:
                self._wait(marker, _DROP_SECONDS)
            else:
                self._release()

    def _release(self) -> None:
        with contextlib.suppress(IndexError, ValueError):  # another thread got there first
            while self._deferred and self._is_done(first := self._deferred[0]):
                self._deferred.remove(first)

    def _is_done(self, deferred: _Deferred) -> bool:
        try:
            return deferred.number < self._passed or self._done_by(deferred.marker, 0)
        except Error:
            return True

    def on_drop(self, action: Callable[[], object]) -> object:
        """A token that calls `action` when dropped, except at exit or in a forked child.

        Python ignores a Ctrl-C that lands in `__del__` or `weakref.finalize`, but not in this.
        """
        next(token := _finalizer(action, self._process))
        return token

    def drain(self) -> bool:
        """Waits for all work. After Ctrl-C it may leave the work to run, and returns False."""
        if self._process != os.getpid():  # a forked child has no threads to serve the queue
            return False
        errors = sys.exception(), None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        hurry = self._interrupted or any(isinstance(e, KeyboardInterrupt) for e in errors)
        try:
            with contextlib.suppress(Error):
                if hurry and self._worker.busy:  # a stuck driver may not even take a marker
                    self._worker.run(lambda: None, _EXIT_SECONDS)
                self._wait(self.mark(), _EXIT_SECONDS if hurry else math.inf)
        except BaseException as error:
            _leak(self)
            exit_without_waiting()
            if not isinstance(error, TimeoutError):
                raise
            return False
        return True


class _Interrupt:
    """Presses Ctrl-C as it is dropped, with no Python frame in which that could be ignored."""

    __del__ = staticmethod(_thread.interrupt_main)


def _leak(
    value: object, keep: Any = ctypes.pythonapi.Py_IncRef, wrap: Any = ctypes.py_object
) -> None:
    keep(wrap(value))


def _finalizer(
    action: Callable[[], object],
    process: int,
    # A token may outlive this module's globals as the interpreter exits.
    exiting: Callable[[], bool] = sys.is_finalizing,
    current: Callable[[], int] = os.getpid,
    leak: Callable[[object], None] = _leak,
) -> Generator[None]:
    """A generator, since it resumes inside its `try`, where a function would start outside it."""
    try:
        try:
            yield
        finally:
            if exiting() or current() != process:
                leak(action)
            else:
                action()
    except KeyboardInterrupt:
        _again = _Interrupt()
