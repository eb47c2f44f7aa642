"""The thread pool in pool.c, and the tasks that it runs."""

import ctypes
import math
import os
import threading
import weakref
from array import array
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p
from importlib import resources

from accel_cpu.compiler import Library

SOURCE = resources.files(__package__).joinpath("pool.c").read_text("utf-8")
BRIEF = 1 << 26
"""Operations that are over too soon for anybody to miss Ctrl-C."""
_BUSY = 1
_LINE = 128
_libc = ctypes.CDLL(None)
_libc.calloc.restype = c_void_p
_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()


class Pool:
    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads, c = library, threads, library.symbols
        nbytes = c_int64.in_dll(c, "accel_pool_bytes").value
        # Not Python's memory, which it frees as it exits, while workers may still be waking.
        if not (memory := _libc.calloc(1, nbytes + _LINE)):
            raise MemoryError
        self.address = -(-memory // _LINE) * _LINE
        self.busy = c_int.from_address(self.address)
        self.delegated: Task | None = None  # kept, whatever becomes of the call that waits for it
        self.reset()
        _pools.add(self)
        weakref.finalize(self, _free, library, self.address, memory).atexit = False

    def reset(self) -> None:
        self.library.symbols.accel_init(c_void_p(self.address), self.threads)

    def wait(self) -> None:
        """For a task of another thread's, or one that a signal handler has interrupted."""
        if self.busy:
            sequence(self, [])()

    def close(self) -> None:
        _close(self.library, self.address)


def _close(library: Library, address: int) -> None:
    while library.symbols.accel_close(c_void_p(address)):
        pass


def _free(library: Library, address: int, memory: int) -> None:
    _close(library, address)
    _libc.free(c_void_p(memory))


class _Task(ctypes.Structure):
    _fields_ = (
        ("pool", c_void_p),
        ("entry", c_void_p),
        ("data", c_void_p),
        ("count", c_int64),
        ("times", c_int64),
        ("flag", c_void_p),
    )


class Task:
    """Launches that are one native call. `operations` bounds their work, and may be infinite."""

    __slots__ = ("_kept", "_pointer", "_run", "address", "operations", "pool")

    def __init__(self, pool: Pool, task: _Task, operations: float, *kept: object) -> None:
        self.pool, self.operations, self._kept = pool, operations, (task, *kept)
        self.address = ctypes.addressof(task)
        self._pointer, self._run = ctypes.byref(task), pool.library.symbols.accel_run

    def __call__(self) -> None:
        if self.operations > BRIEF and threading.get_ident() == threading.main_thread().ident:
            return self._delegate()
        while self._run(self._pointer):
            pass

    def _delegate(self) -> None:
        """Signal handlers run between the calls. If one raises, the task ends too."""
        c, self.pool.delegated = self.pool.library.symbols, self
        cancel = c.accel_cancel  # a first lookup runs Python, where a second signal could raise
        try:
            while (status := c.accel_delegate(self._pointer)) == _BUSY:
                pass
            while status:
                status = c.accel_wait(self._pointer)
        except BaseException:
            cancel(self._pointer)
            self.pool.delegated = None
            raise
        self.pool.delegated = None


def launch(pool: Pool, entry: int, data: "array[int]", groups: int, *kept: object) -> Task:
    """Calls the function at `entry` once for each group, with the address of `data`."""
    task = _Task(pool.address, entry, data.buffer_info()[0], groups, 1)
    return Task(pool, task, math.inf, data, *kept)


def sequence(pool: Pool, tasks: Sequence[Task], times: int = 1) -> Task:
    parts = array("Q", [task.address for task in tasks])
    task = _Task(pool.address, None, parts.buffer_info()[0], len(tasks), min(times, 2**63 - 1))
    operations = min(times, 2**63) * sum((task.operations for task in tasks), 1) if times else 0
    return Task(pool, task, operations, parts, *tasks)


def loop(pool: Pool, body: Task, flag: int, *kept: object) -> Task:
    """Runs `body` for as long as the byte at the address `flag` is not zero."""
    parts = c_void_p(body.address)
    task = _Task(pool.address, None, ctypes.addressof(parts), 1, 0, flag)
    return Task(pool, task, math.inf, parts, body, *kept)


def _after_fork() -> None:
    for pool in _pools:
        pool.reset()


os.register_at_fork(after_in_child=_after_fork)
