"""Every unit that a plugin registers."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.checks.units import check_class, check_real_sizes
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.unit_examples import StretchedDraw, construct, keywords_for, steps_of
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.steps import kernel_of, launches

_GROUPS = 4


def _unit(cls: type[accel.Unit], context: Context) -> None:
    quick = context.level == "quick"
    forms = check_class(context, cls, *context.by_level((2, 1), (20, 5)), quick)
    check_real_sizes(context, cls, forms, quick)


def _kernels(cls: type[accel.Unit], context: Context) -> Iterator[Example]:
    """Those of a small unit in the first form, which is made on `numpy` so as to build nothing."""
    draw = StretchedDraw(context, form=0, start=0, number=None, long=0)
    with contextlib.suppress(accel.UsageError):  # it refuses these sizes
        unit = construct(cls, keywords_for(cls, draw), draw, accel.device("numpy"))
        for launch in launches(*steps_of(unit)):
            yield Example(
                kernel_of(launch), {n: v for n, v in launch.arguments.items() if n.isidentifier()}
            ).on_host()
    draw.tidy()


def _broken(plugin: str, reason: str, context: Context) -> None:
    raise ConformanceError(f"no unit of {plugin} can be checked: {reason}")


def checks(level: Level) -> Iterator[Check]:
    named: dict[str, Any] = {}
    for plugin, cls in accel.registered_units():
        taken = named.get(cls.__name__, cls) is not cls
        named[f"{plugin}.{cls.__name__}" if taken else cls.__name__] = cls
    homes = {cls.__module__ for cls in named.values()}
    modules = sorted(home for home in homes if home.startswith("accel_sdk."))
    for name, cls in sorted(named.items()):
        run, group = functools.partial(_unit, cls), cls.__module__
        if group not in modules:
            yield Check(name, run, group, third_party=True)
            continue
        if level == "quick":  # neighbours, such as the convolutions, share kernels
            group = str(modules.index(group) * _GROUPS // len(modules))
        yield Check(name, run, group, functools.partial(_kernels, cls))
    for plugin, reason in accel.broken_plugins().items():
        run = functools.partial(_broken, plugin, reason)
        yield Check(f"plugin-{plugin}", run, third_party=True)
