"""What passes say of the loops that they change or leave, for `Kernel.explain`."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from accel_sdk import ir
from accel_sdk.passes.names import stem

_collected: ContextVar[dict[str, list[str]] | None] = ContextVar("remarks", default=None)


def remark(axis: ir.Range, text: str, unless: str = "") -> None:
    """Says something of the author's loop that `axis` is, or is a copy of.

    It is dropped if an earlier remark has the words `unless`, as when an earlier pass has taken the
    loop's common cases, and this is only its version for the rest.
    """
    if (collected := _collected.get()) is not None:
        said = collected[stem(axis.index.name)]
        if text not in said and not (unless and any(unless in each for each in said)):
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
