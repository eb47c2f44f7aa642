"""The hooks that a plugin, an entry point in the group `accel_sdk`, may implement."""

# mypy: disable-error-code="empty-body"
from collections.abc import Iterable
from typing import Any

import pluggy

from accel_sdk.protocols import Backend, UnitProtocol

PROJECT = "accel_sdk"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""A decorator that marks a plugin's function as the hook of its name, such as `accel_units`."""


@hookspec
def accel_backends() -> Iterable[Backend]:
    """The plugin's backends."""


@hookspec
def accel_units() -> Iterable[type[UnitProtocol]]:
    """The plugin's unit classes, for conformance to check."""


@hookspec
def accel_passes() -> Iterable[Any]:
    """The plugin's passes over plans, each an `accel_sdk.workflow.Pass`."""


@hookspec
def accel_linkers() -> Iterable[Any]:
    """The plugin's linkers, each a subclass of `accel_sdk.workflow.Linker`."""


@hookspec
def accel_modes() -> Iterable[Any]:
    """The plugin's modes, each an `accel.Mode` with a name."""


@hookspec
def accel_commands() -> Iterable[Any]:
    """Click commands to add to `accel`."""


@hookspec
def accel_on_init(unit: UnitProtocol) -> None:
    """A unit or workflow has been initialised."""


@hookspec
def accel_on_run(unit: UnitProtocol) -> None:
    """A unit or workflow has queued one run."""


@hookspec
def accel_on_clone(unit: UnitProtocol, twin: UnitProtocol) -> None:
    """A unit or workflow has been cloned."""
