"""What passes say of the loops that they change or leave, for `Kernel.explain`."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from accel_sdk import ir
from accel_sdk.passes.names import stem

_collected: ContextVar[dict[str, list[str]] | None] = ContextVar("remarks", default=None)


def remark(axis: ir.Range, text: str, fallback: bool = False) -> None:
    """Says something of the author's loop that `axis` is, or is a copy of.

    A `fallback` is dropped if an earlier pass has settled whether the loop is vectorised: what is
    left of it then is only its version for the cases that that pass does not take.
    """
    if (collected := _collected.get()) is not None:
        said = collected[stem(axis.index.name)]
        if text not in said and not (fallback and any("vectorised" in each for each in said)):
            said.append(text)


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, list[str]]]:
    """Gives the remarks that are made meanwhile, by the name of the loop's index."""
    collected: dict[str, list[str]] = collections.defaultdict(list)
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
