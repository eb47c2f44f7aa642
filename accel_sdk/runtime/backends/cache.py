"""Compiled code on disk. It is only ever a shortcut: any failure to read or write it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_FORMAT = "1"  # an entry is the SHA-256 of its payload, then the payload
_DEFAULT_MEGABYTES = 256


class DiskCache:
    """Bytes under keys, in `$ACCEL_CACHE_DIR`, with the least recently used dropped first.

    Entries appear by an atomic rename, so processes share the folder with no locks.
    """

    def __init__(self, max_bytes: int = _DEFAULT_MEGABYTES << 20) -> None:
        self.max_bytes = max_bytes

    @property
    def folder(self) -> Path:
        if chosen := os.environ.get("ACCEL_CACHE_DIR"):
            return Path(chosen).expanduser()
        import platformdirs

        return platformdirs.user_cache_path("accel-sdk")

    def _path(self, key: tuple[str, ...]) -> Path:
        return self.folder / f"{hashlib.sha256(repr((_FORMAT, key)).encode()).hexdigest()}.accel"

    def get(self, *key: str) -> bytes | None:
        """`key` is all that the payload depends on: source, options, device and driver."""
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry[32:] if hashlib.sha256(entry[32:]).digest() == entry[:32] else None

    def put(self, payload: bytes, *key: str) -> None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, partial = tempfile.mkstemp(".partial.accel", dir=path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)
            self._trim(path.parent)

    def _trim(self, folder: Path) -> None:
        entries = []
        for path in folder.glob("*.accel"):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self.max_bytes:
                break
            path.unlink(missing_ok=True)
            total -= size
