"""Native calls that Ctrl-C can leave behind, and an exit that does not wait for them."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNAL_CHECK = 0.1  # seconds; a signal that lands on another thread does not wake this one
_unfinished: set[_Job] = set()


class _Job:
    def __init__(self, call: Callable[[], Any]) -> None:
        self.call: Any = call
        self.result: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        _unfinished.add(self)
        try:
            self.result = self.call()
        except BaseException as error:
            self.error = error
        self.call, self.finished = None, True
        _unfinished.discard(self)
        self._running.release()

    def outcome(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self._running.acquire(timeout=min(timeout, _SIGNAL_CHECK)):
            if time.monotonic() >= deadline:
                raise TimeoutError
        result, error, self.result, self.error = self.result, self.error, None, None
        if error is not None:
            raise error
        return result


class WorkerThread:
    """For backends: keeps Ctrl-C working during a long native call, such as a build.

    Python handles Ctrl-C only on the main thread, and only between native calls. `worker.run(call)`
    makes the call on a thread of its own and waits. After Ctrl-C the call goes on in the
    background, and the caller gets its `KeyboardInterrupt` at once. Using it is optional.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._last: _Job | None = None
        self._process = 0  # in which the thread runs

    @property
    def busy(self) -> bool:
        """Whether a call has yet to return."""
        return self._last is not None and not self._last.finished and self._process == os.getpid()

    def run(self, call: Callable[[], T], timeout: float = math.inf) -> T:
        """Calls `call()` after any earlier calls, and returns or raises what it does.

        After `timeout` seconds it raises `TimeoutError`, and the call goes on.
        """
        if (timeout == math.inf and not on_main_thread() and not self.busy) or not self._start():
            return call()
        self._last = job = _Job(call)
        self._jobs.put(job)
        result: T = job.outcome(timeout)
        return result

    def wait(self) -> None:
        """Waits for the calls that Ctrl-C or a timeout left running."""
        if self.busy:
            self.run(lambda: None)

    def _start(self) -> bool:
        if self._process != os.getpid():
            jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
            try:
                threading.Thread(target=_serve, args=[jobs], name="accel", daemon=True).start()
            except RuntimeError:  # there is no memory for its stack, or Python is exiting
                return False
            self._jobs, self._process = jobs, os.getpid()
            weakref.finalize(self, jobs.put, None).atexit = False
        return True


def _serve(jobs: queue.SimpleQueue[_Job | None]) -> None:
    for job in iter(jobs.get, None):
        job.run()


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


@functools.cache
def exit_without_waiting() -> None:
    """Makes it safe, under glibc, for the process to end while native code still runs."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        libc = ctypes.CDLL(None)
        # Once Python has shut down, skip the static destructors of a compiler that may be at work.
        libc.on_exit(libc["_exit"], None)
        # Python before 3.14 ends a thread that returns during shutdown by unwinding its stack,
        # which C++ bindings answer with std::terminate. Have that thread sleep instead.
        set_terminate = ctypes.CDLL("libstdc++.so.6")["_ZSt13set_terminatePFvvE"]
        set_terminate(libc.pause)


@atexit.register
def _at_exit() -> None:
    if _unfinished:
        exit_without_waiting()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
