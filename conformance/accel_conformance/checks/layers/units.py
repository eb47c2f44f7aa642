"""Every unit that a plugin registers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import accel_sdk as accel
from accel_conformance.checks.units import check_class, check_real_sizes
from accel_conformance.inputs.context import Check, Context, Level
from accel_conformance.oracle.compare import ConformanceError


def _unit(cls: type[accel.Unit], context: Context) -> None:
    quick = context.level == "quick"
    forms = check_class(context, cls, *context.by_level((2, 1), (20, 5)), quick)
    check_real_sizes(context, cls, forms, quick)


def _broken(plugin: str, reason: str, context: Context) -> None:
    raise ConformanceError(f"no unit of {plugin} can be checked: {reason}")


def checks(level: Level) -> Iterator[Check]:
    named: dict[str, Any] = {}
    for plugin, cls in accel.registered_units():
        taken = named.get(cls.__name__, cls) is not cls
        named[f"{plugin}.{cls.__name__}" if taken else cls.__name__] = cls
    for name, cls in sorted(named.items()):
        ours = cls.__module__.startswith("accel_sdk.")
        yield Check(name, functools.partial(_unit, cls), cls.__module__, third_party=not ours)
    for plugin, reason in accel.broken_plugins().items():
        yield Check(
            f"plugin-{plugin}", functools.partial(_broken, plugin, reason), third_party=True
        )
