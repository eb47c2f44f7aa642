"""The nodes that exist only while a gradient is being derived."""

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.text import spell, typed
from accel_sdk.ir.tree import Private, Traits, private_node


@private_node(Traits(declares="array"))
@attrs.frozen
class Temporary(Private):
    """Declares an array with undefined contents. It gets its memory once the gradient is known."""

    array: ir.Array

    def __str__(self) -> str:
        return f"temporary {typed(self.array)}"


@private_node(Traits())
@attrs.frozen
class Clear(Private):
    """Fills an array with zeros."""

    array: ir.Array

    def __str__(self) -> str:
        return f"clear {spell(self.array)}"


@private_node()
@attrs.frozen
class Stopped(Private):
    """A value that no gradient passes."""

    value: ir.Expr

    @property
    def dtype(self) -> ir.DType:
        return self.value.dtype

    def __str__(self) -> str:
        return f"stopped({spell(self.value)})"


@private_node(Traits(("value",)))
@attrs.frozen
class Seed(Private):
    """What is differentiated. With a `refusal`, it must not depend on the inputs."""

    value: ir.Expr
    refusal: str = ""


@private_node()
@attrs.frozen
class Cotangent(Private):
    """In a `Rule`, the gradient that has reached a variable or an element."""

    of: ir.Expr

    @property
    def dtype(self) -> ir.DType:
        return self.of.dtype

    def __str__(self) -> str:
        return f"cotangent({spell(self.of)})"


@private_node(Traits((), ("body",)))
@attrs.frozen
class Rule(Private):
    """An author's own derivative. It runs only in the reverse sweep, and ends in a `Surrogate`."""

    body: ir.Body


@private_node(Traits((), ("body",)))
@attrs.frozen
class Surrogate(Private):
    """Seeds the sum of each input times what its `Rule` gave, which passes that gradient on."""

    body: ir.Body
