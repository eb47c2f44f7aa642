"""Loads entry points one by one, so that a broken plugin cannot take the others with it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import pluggy

from accel_sdk import hookspecs

problems: dict[str, str] = {}
"""Why each plugin that is installed was left out, in whole or in part."""


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@functools.cache
def manager() -> pluggy.PluginManager:
    """The plugin manager. Register an object on it to add hooks without installing a package."""
    from importlib import metadata

    plugins = pluggy.PluginManager(hookspecs.PROJECT)
    plugins.add_hookspecs(hookspecs)
    targets: dict[str, str] = {}
    for entry in sorted(metadata.entry_points(group=hookspecs.PROJECT), key=lambda e: e.name):
        if entry.name in targets:
            if targets[entry.name] != entry.value:
                problems[f"{entry.name} ({entry.value})"] = (
                    f"its name is taken by {targets[entry.name]}: uninstall one of the two"
                )
            continue
        targets[entry.name] = entry.value
        try:
            plugins.register(entry.load(), entry.name)
            plugins.check_pending()
        except (Exception, SystemExit) as error:
            problems[entry.name] = f"the plugin failed to load: {explain(error)}"
            if plugins.has_plugin(entry.name):
                plugins.unregister(name=entry.name)
    return plugins


def registered_units() -> list[tuple[str, type[Any]]]:
    """The units that installed plugins offer, as pairs of a plugin's name and a class."""
    return list(collect("accel_units"))


def broken_plugins() -> dict[str, str]:
    """Maps the name of each plugin that failed to load, or to offer its units, to the cause."""
    registered_units()
    return dict(problems)


def collect(hook: str) -> Iterator[tuple[str, Any]]:
    """What each plugin offers through `hook`, with that plugin's name."""
    for implementation in getattr(manager().hook, hook).get_hookimpls():
        try:
            offered = list(implementation.function() or ())
        except Exception as error:
            problems[implementation.plugin_name] = f"its {hook} failed: {explain(error)}"
        else:
            yield from ((implementation.plugin_name, item) for item in offered)
