"""What the words and numbers in a report mean, for the terminal and the HTML page alike."""

from collections.abc import Iterable
from typing import get_args

from accel_conformance.runner.results import Result, Status

_STATUSES = {
    "unsupported": "The check needs something that the device says it lacks, such as float64.",
    "blocked": "The check was not run, because a more basic one failed first.",
    "known": "The check failed, as your file of known failures says it would.",
    "fixed": "The check passed, although your file of known failures lists it.",
    "excused": "Another package's unit failed, but not by the device's fault: it fails on the "
    "numpy backend too.",
}
_MEASURES = {
    "undecided": "The share of values that could not be judged, since rounding may tip a branch, "
    "floor or index either way. A small share is normal.",
    "error used": "Each float may be off by as much as rounding can explain. This is how much of "
    "that allowed error the worst result used, not counting its own last rounding. Over 100% is a "
    "failure.",
}
UNWRITTEN = (
    "Outputs start out filled with the byte 0x5a, which reads as 1515870810 in int32 and as "
    "1.5365222e+16 in float32. A result with that value was never written."
)


def statuses(results: Iterable[Result]) -> list[str]:
    """The columns of a table of these results: passed, failed, and any others that occur."""
    seen = {"passed", "failed", *(result.status for result in results)}
    return [status for status in get_args(Status) if status in seen]


def meanings(results: Iterable[Result]) -> dict[str, str]:
    """Of each heading in such a table that does not explain itself."""
    return {name: _STATUSES[name] for name in statuses(results) if name in _STATUSES} | _MEASURES
