"""Units pickle as their attributes. Plans stay behind, and are made anew by the first run."""

from typing import Any

import attrs

from accel_sdk.unit.declare.base import BaseUnit, UnitState, state_of, walk
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.persist import cloning


def reduce(unit: BaseUnit) -> tuple[Any, ...]:
    links = {"__accel_links__": _Links(cloning.links(list(walk(unit))))}
    return (
        _restored,
        (portable(type(unit)), state_of(unit).portable()),
        cloning.attributes(unit) | links,
    )


def portable(cls: type) -> Any:
    """What unpickles as the class. One that has no name to import keeps its recipe instead."""
    return vars(cls).get("__accel_recipe__", cls)


def _with_defaults(cls: type[BaseUnit]) -> BaseUnit:
    """For the settings and optional inputs that its class has gained since it was pickled."""
    unit, declared = cls.__new__(cls), fields(cls)
    for name in (*declared.settings, *declared.inputs):
        default = declared.all[name].default
        if default is not attrs.NOTHING and not isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            vars(unit)[name] = default
    return unit


def _restored(cls: type[BaseUnit], state: dict[str, Any]) -> BaseUnit:
    unit = _with_defaults(cls)
    unit.__accel_state__ = UnitState(**state)
    return unit


def _blank(cls: type[BaseUnit]) -> BaseUnit:
    """For the first release's pickles, which have the `UnitState` among a unit's attributes."""

    def upgrade(attributes: dict[str, Any]) -> None:
        del vars(unit)["__setstate__"], attributes["_links"], attributes["_scratch_used"]
        for name in "built begun named version path own preset resized device".split():
            setattr(state_of(unit), name, attributes.pop(f"_{name}"))
        getattr(unit, "__setstate__", vars(unit).update)(attributes)

    unit = _with_defaults(cls)
    vars(unit)["__setstate__"] = upgrade  # on the instance, to come before any of its author's
    return unit


class _Links:
    """Unpickles as None, having tied gradient units to their layers again.

    The workflow carries these, so that a layer pickled alone leaves its gradient unit behind.
    """

    def __init__(self, links: list[cloning.Link]) -> None:
        self.links = links

    def __reduce__(self) -> tuple[Any, ...]:
        return cloning.relink, (self.links,)
