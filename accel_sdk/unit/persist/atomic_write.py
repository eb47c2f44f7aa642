"""Replaces a file so that, whenever the process or the machine stops, it is the old or the new."""

import contextlib
import errno
import glob
import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


def replace(path: Path, contents: bytes) -> None:
    path = Path(os.path.realpath(path))  # a symbolic link stays one
    if path.exists() and not path.is_file():
        raise OSError(errno.EEXIST, "it exists, and is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{path.name[:48]}"  # the longest legal name must leave room for the rest
    for abandoned in path.parent.glob(f"{glob.escape(stem)}.*.partial"):
        _sweep(abandoned)
    partial = path.with_name(f"{stem}.{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            _lock(file, wait=True)
            with contextlib.suppress(OSError):
                shutil.copymode(path, partial)
            file.write(contents)
            file.flush()
            _sync(file.fileno())
            if sys.platform == "win32":
                file.close()  # which cannot rename an open file
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _lock(file: BinaryIO, wait: bool) -> bool:
    """Whether this process holds the file until it closes it, or dies."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


def _sweep(partial: Path) -> None:
    """Removes what a killed writer left. A live one locks its file before it writes a byte."""
    with contextlib.suppress(OSError), partial.open("r+b") as file:
        if _lock(file, wait=False) and os.fstat(file.fileno()).st_size:
            partial.unlink()


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, which may write it in any order."""
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Some file systems lack it, and each says so with an error of its own.
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                raise
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some file systems have no such operation
                raise
        finally:
            os.close(descriptor)
