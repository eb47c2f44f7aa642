"""The sizes that `accel tune` found for a device's schedule, kept beside the compile cache.

A driver takes part by having a `schedule` that has `knobs`. Like the cache, the file is only ever a
shortcut: if it cannot be read, or does not fit the schedule, the defaults hold.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

from accel_sdk.errors import FileError
from accel_sdk.protocols import DeviceInfo
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.backends.cache import DiskCache

D = TypeVar("D")
_FORMAT = 1


def knobs(driver: Any) -> Mapping[str, Sequence[int]]:
    """The values worth trying for each field of the driver's schedule."""
    return getattr(getattr(driver, "schedule", None), "knobs", {})


def _path(info: DeviceInfo, driver: Any) -> Path:
    key = repr((info.name, info.driver, type(driver.schedule).__name__, os.cpu_count()))
    return DiskCache().folder / f"tuning-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def _set(driver: Any, settings: Mapping[str, int]) -> None:
    defaults = vars(driver).setdefault("_untuned", driver.schedule)
    driver.schedule = attrs.evolve(defaults, **settings)


def tuned(driver: D, info: DeviceInfo) -> D:
    """A driver that has just been opened, with whatever was stored for it."""
    if choices := knobs(driver):
        try:
            record = json.loads(_path(info, driver).read_bytes())
            pairs = record["settings"].items() if record["format"] == _FORMAT else ()
            _set(driver, {k: v for k, v in pairs if type(v) is int and v in choices.get(k, ())})
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            pass
    return driver


def attempt(device: BaseDevice, settings: Mapping[str, int]) -> None:
    """Has the device use the defaults but for `settings`, in the steps bound so far too."""
    _set(device.driver, settings)
    device.executables.clear()
    device.templates.clear()
    device.epoch += 1


def store(device: BaseDevice, settings: Mapping[str, int]) -> Path:
    path = _path(device.info, device.driver)
    record = {"format": _FORMAT, "device": device.info.name, "settings": dict(settings)}
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(record, indent=2), "utf-8")
        partial.replace(path)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}: set $ACCEL_CACHE_DIR") from None
    return path
