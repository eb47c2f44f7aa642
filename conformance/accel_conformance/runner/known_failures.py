"""The file of known failures: on each line a check, then perhaps a device, then perhaps `# why`."""

import contextlib
import difflib
import fnmatch
import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

import attrs

import accel_sdk as accel

_DEVICE = re.compile(r"[a-z_][\w-]*(:\d+)?(,[a-z_]\w*=[\w.+-]+)*")


@attrs.frozen
class Known:
    check: str
    device: str
    reason: str

    def names(self, check: str) -> bool:
        """A check goes by its own name, by those of its folders, or by wildcards."""
        return any(fnmatch.fnmatchcase(check.lower(), self.check + end) for end in ("", "/*"))

    def is_on(self, spec: str) -> bool:
        """A device's index and options count only where they are given."""
        (device, *options), (wanted, *needed) = spec.split(","), self.device.split(",")
        return wanted in ("", device, device.partition(":")[0]) and set(needed) <= set(options)

    def covers(self, check: str, spec: str) -> bool:
        return self.is_on(spec) and self.names(check)


def read_known_failures(
    path: str | PathLike[str], checks: Collection[str], specs: Sequence[str] = ()
) -> Sequence[Known]:
    """A line that could never apply is refused, rather than do nothing in silence.

    `specs` are the devices of the run. Others are looked up only if a line names one.
    """
    try:
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise accel.FileError(f"cannot read the known failures: {error}") from None
    except UnicodeDecodeError:
        raise accel.UsageError(f"{path} is not UTF-8: save it in that encoding") from None
    entries = []
    for number, line in enumerate(text.splitlines(), 1):
        fields, _, reason = line.partition("#")
        if words := fields.lower().split():
            entry = Known(words[0], "".join(words[1:2]), reason.strip())
            try:
                if len(words) > 2 or (entry.device and not _DEVICE.fullmatch(entry.device)):
                    raise accel.UsageError(f"{fields.strip()!r} is not `CHECK [DEVICE] [# REASON]`")
                if not any(map(entry.names, checks)):
                    hint = _nearest(entry.check, checks) or "see `accel conform --list`"
                    raise accel.UsageError(f"no check is called {entry.check!r}: {hint}")
                if entry.device and not any(map(entry.is_on, specs)):
                    _require_device(entry.device)
            except accel.UsageError as error:
                raise accel.UsageError(f"{path}:{number}: {error}") from None
            entries.append(entry)
    return entries


def _nearest(word: str, names: Collection[str]) -> str:
    return "".join(f"did you mean {near}?" for near in difflib.get_close_matches(word, names, 1))


def _require_device(spec: str) -> None:
    """One file serves many machines, so it is enough that some machine could have the device."""
    backend, options = re.split("[:,]", spec)[0], spec.partition(",")[2]
    backends = {device.backend for device in accel.devices()} | accel.unavailable().keys()
    if backend not in backends:
        hint = _nearest(backend, backends) or "install its plugin, or put `#` before a reason"
        raise accel.UsageError(
            f"no backend is called {backend!r} (there are {', '.join(sorted(backends))}): {hint}"
        )
    if options:  # only the backend knows its own
        with contextlib.suppress(accel.DeviceError):
            accel.device(spec)
