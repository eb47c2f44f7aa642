"""Keeps builders of one program apart in PoCL's own cache, which has no locks.

PoCL removes a file there before it writes it again. Another process that builds or loads the same
program can then find it missing, and its build fails or crashes.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_lock_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def is_off() -> bool:
    """Without its cache, PoCL deletes a binary's folder though other processes may be using it."""
    return not os.environ.get("POCL_KERNEL_CACHE", "1").startswith("1")


def _folder() -> Path:
    """By PoCL's own rule, so that those who share its entries share the locks."""
    home = os.environ.get("HOME")
    caches = os.environ.get("XDG_CACHE_HOME") or ("/tmp" if home is None else f"{home}/.cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or f"{caches}/pocl/kcache")


class CacheEntry:
    """PoCL's entry for a program. `key` is all that the program depends on."""

    def __init__(self, key: Sequence[str]) -> None:
        self._digest = hashlib.sha256(repr(key).encode()).hexdigest()
        # PoCL drops comments before it hashes, so without this two keys could share an entry.
        self.option = f"-DACCEL_CACHE_ENTRY={self._digest}"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for other threads and processes. A killed one's lock ends with it."""
        path = _folder() / "accel-locks" / self._digest
        with contextlib.ExitStack() as stack:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):  # some file systems have no locks
                    path.parent.mkdir(parents=True, exist_ok=True)
                    file = stack.enter_context(path.open("ab", buffering=0))
                    _lock_files.add(file)
                    fcntl.flock(file, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may yet have it open
            yield


def _close_lock_files() -> None:
    """Or a forked child would keep the locks of a parent that dies during a build."""
    for file in _lock_files:
        file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_lock_files)
