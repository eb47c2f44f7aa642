"""The name that a unit goes by, and the names that its class must leave alone."""

import dis
import functools
import re
from types import FunctionType

from accel_sdk.errors import UsageError


@functools.cache
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


def default(cls: type) -> str:
    return _snake(cls.__name__)


def _private(cls: type, among: frozenset[str] | None = None) -> frozenset[str]:
    """What the class defines, and the attributes that its methods assign."""
    names = {*vars(cls), *vars(cls).get("__annotations__", ())}
    for member in vars(cls).values():
        if isinstance(member, FunctionType) and (
            not among or among & set(member.__code__.co_names)
        ):
            names |= {i.argval for i in dis.get_instructions(member) if i.opname == "STORE_ATTR"}
    return frozenset(name for name in names if re.fullmatch(r"_[a-z]\w*", name))


_taken = functools.cache(_private)


def check_private(cls: type, base: type) -> None:
    """A clash would break the unit much later, with an error about something else."""
    if clashes := _private(cls, taken := _taken(base)) & taken:
        raise UsageError(
            f"{cls.__name__} uses `{min(clashes)}`, which Unit keeps for itself: rename it"
        )
