"""Compiled code on disk. It is only ever a shortcut: any failure to read or write it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_FORMAT = "2"  # an entry is the SHA-256 of its name and payload, then the payload
_DEFAULT_MEGABYTES = 256
_TRIMS = 64  # for each `max_bytes` that are written, on average


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file or folder. Windows' modes do not say."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _digest(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


class DiskCache:
    """Bytes under keys, in `$ACCEL_CACHE_DIR`, with the least recently used dropped first.

    Most writes skip that, so the folder may be a few per cent over `max_bytes`.

    Entries appear by an atomic rename, so processes share the folder with no locks. They hold code
    that will run, so one that another user could have written is a miss.
    """

    def __init__(self, max_bytes: int = _DEFAULT_MEGABYTES << 20) -> None:
        self.max_bytes = max_bytes

    @property
    def folder(self) -> Path:
        """`$ACCEL_CACHE_DIR`, or else `accel-sdk` in the user's cache folder."""
        if chosen := os.environ.get("ACCEL_CACHE_DIR"):
            return Path(chosen).expanduser()
        import platformdirs

        return platformdirs.user_cache_path("accel-sdk")

    def _path(self, key: tuple[str, ...]) -> Path:
        folder = self.folder
        with contextlib.suppress(OSError):
            if not _is_private(folder.stat()):
                folder /= f"user-{os.geteuid()}"
        return folder / f"{hashlib.sha256(repr((_FORMAT, key)).encode()).hexdigest()}.accel"

    def get(self, *key: str) -> bytes | None:
        """The bytes that `put` stored under `key`, or None.

        `key` is all that they depend on: source, options, device and driver.
        """
        path = self._path(key)
        try:
            with path.open("rb") as file:
                entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry[32:] if _digest(path, entry[32:]) == entry[:32] else None

    def put(self, payload: bytes, *key: str) -> None:
        """Stores `payload` under `key`. If it cannot, it does nothing."""
        path = self._path(key)
        digest = _digest(path, payload)
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_private(path.parent.stat()):
                return
            handle, partial = tempfile.mkstemp(".partial.accel", dir=path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(digest + payload)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)
            # Looking at every entry of a full cache takes as long as a small build. The digest
            # draws lots for it, so that processes need not share a count of what they wrote.
            if int.from_bytes(digest[:4]) * self.max_bytes <= len(payload) * _TRIMS << 32:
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
