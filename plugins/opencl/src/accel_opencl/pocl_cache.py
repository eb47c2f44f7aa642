"""Lets one builder at a time at each entry of PoCL's own cache, which has no locks.

PoCL removes a file there before it writes it again. Another process that builds or loads the same
program can then find it missing, and its build fails or crashes.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

if sys.platform != "win32":
    import fcntl


class CacheEntry:
    """PoCL's entry for a program. `key` is all that the program depends on."""

    def __init__(self, key: Sequence[str]) -> None:
        self._digest = hashlib.sha256(repr(key).encode()).hexdigest()
        # PoCL drops comments before it hashes, so without this two keys could share an entry.
        self.option = f"-DACCEL_CACHE_ENTRY={self._digest}"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for other threads and processes. A killed one's lock ends with it."""
        # Beside the entries, as processes that share those need not share our own cache.
        cache = os.environ.get("POCL_CACHE_DIR") or platformdirs.user_cache_path("pocl") / "kcache"
        path = Path(cache, "accel-locks", self._digest)
        with contextlib.ExitStack() as stack:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):  # some file systems have no locks
                    path.parent.mkdir(parents=True, exist_ok=True)
                    file = stack.enter_context(path.open("ab"))
                    fcntl.flock(file, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork keeps the file open
            yield
