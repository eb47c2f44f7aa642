"""Units pickle as their attributes. Plans stay behind, and are made anew by the first run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from accel_sdk.unit.persist import cloning

if TYPE_CHECKING:
    from accel_sdk.unit.unit import Unit


def reduce(unit: Unit) -> tuple[Any, ...]:
    state = cloning.attributes(unit) | {"_device": unit._device}
    return _blank, (type(unit),), state | {"_links": _Links(cloning.links(list(unit._tree())))}


def _blank(cls: type[Unit]) -> Unit:
    return cls.__new__(cls)


class _Links:
    """Unpickles as None, having tied gradient units to their layers again.

    The workflow carries these, so that a layer pickled alone leaves its gradient unit behind.
    """

    def __init__(self, links: list[cloning.Link]) -> None:
        self.links = links

    def __reduce__(self) -> tuple[Any, ...]:
        return cloning.relink, (self.links,)
