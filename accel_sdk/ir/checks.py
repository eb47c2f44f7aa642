"""The errors that a kernel can raise as it runs, and the words for an index out of range."""

import attrs

from accel_sdk.errors import Error
from accel_sdk.ir.nodes import Access
from accel_sdk.ir.tree import Private, Traits, private_node

UNNAMED = "temporary"  # the name of an array that the author has not assigned to a variable


@private_node(Traits())
@attrs.frozen
class Fail(Private):
    """Stops a kernel. It is all of the body of an `If`, which `passes.guards` makes a guard of."""

    error: type[Error]
    message: str

    def __str__(self) -> str:
        return f"fail {self.error.__name__}"


def spell_array(name: str) -> str:
    """How a message refers to the array that the author calls `name`."""
    return "an intermediate array" if name in ("", UNNAMED) else f"`{name}`"


def hidden_axes(access: Access) -> int:
    """How many of its first axes the author never sees."""
    rank = access.site.rank if access.site else None
    return 0 if rank is None else max(len(access.index) - rank, 0)


def spell_axis(access: Access, axis: int) -> str:
    """An axis of an access's array, as its author knows them."""
    own = access.array.name if access.array.name.isidentifier() else ""
    name = spell_array((access.site and access.site.name) or own)
    return f"axis {max(axis - hidden_axes(access), 0)} of {name}"
