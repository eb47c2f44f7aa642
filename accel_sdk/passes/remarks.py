"""What passes say of the loops that they change or leave, for `Kernel.explain`."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from accel_sdk import ir
from accel_sdk.passes.names import is_authors, stem

Remarks: TypeAlias = dict[str, dict[str, str]]  # by the name of a loop's index, and then by topic

MADE_PARALLEL = "made parallel"  # the topic

_collected: ContextVar[tuple[Remarks, set[tuple[str, str]]]] = ContextVar("remarks")


def remark(
    axes: ir.Range | Sequence[ir.Range], text: str, topic: str = "", final: bool = False
) -> None:
    """Says something of the author's loop that each of `axes` is, or is a copy of.

    It replaces an earlier remark on the same `topic`, unless that was `final`, as when a pass has
    taken the loop's common cases and later ones see only its version for the rest.
    """
    for axis in [axes] if isinstance(axes, ir.Range) else axes:
        if (collected := _collected.get(None)) and is_authors(axis.index.name):
            (said, settled), index = collected, stem(axis.index.name)
            if (index, topic) not in settled:
                said.setdefault(index, {})[topic or text] = text
            if final:
                settled.add((index, topic))


def made_parallel(axis: ir.Range) -> None:
    """Says that a loop which the author wrote as serial runs in parallel."""
    remark(axis, "made parallel, as its iterations are proved independent", MADE_PARALLEL)


@contextlib.contextmanager
def collecting() -> Iterator[Remarks]:
    """Gives the remarks that are made meanwhile."""
    said: Remarks = {}
    token = _collected.set((said, set()))
    try:
        yield said
    finally:
        _collected.reset(token)
