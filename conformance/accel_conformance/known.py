"""The file of known failures: on each line a check, then perhaps a device, then perhaps `# why`."""

from __future__ import annotations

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

    def covers(self, check: str, spec: str) -> bool:
        """A device's index and options count only where they are given."""
        (device, *options), (wanted, *needed) = spec.split(","), self.device.split(",")
        there = wanted in ("", device, device.partition(":")[0]) and set(needed) <= set(options)
        return there and self.names(check)


def read(path: str | PathLike[str], checks: Collection[str]) -> Sequence[Known]:
    """A line that names none of `checks` is refused, rather than do nothing in silence."""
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
            if len(words) > 2 or (entry.device and not _DEVICE.fullmatch(entry.device)):
                raise accel.UsageError(
                    f"{path}:{number}: {fields.strip()!r} is not `CHECK [DEVICE] [# REASON]`"
                )
            if not any(map(entry.names, checks)):
                near = difflib.get_close_matches(entry.check, checks, 1)
                hint = f"did you mean {near[0]}?" if near else "see `accel conform --list`"
                raise accel.UsageError(f"{path}:{number}: no check is called {words[0]!r}: {hint}")
            entries.append(entry)
    return entries
