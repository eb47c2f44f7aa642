"""The front end's way to stop a kernel with an error. `passes.guards` makes a guard of it."""

import attrs

from accel_sdk.errors import Error
from accel_sdk.ir.tree import Private, Traits, private_node


@private_node(Traits())
@attrs.frozen
class Fail(Private):
    """All of the body of an `If`."""

    error: type[Error]
    message: str

    def __str__(self) -> str:
        return f"fail {self.error.__name__}"
