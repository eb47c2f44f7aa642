"""Adds `accel conform` and the mode "debug". Every program imports this, so it stays light."""

import functools
from collections.abc import Sequence
from typing import Any

import accel_sdk as accel
from accel_sdk.protocols import Launch
from accel_sdk.workflow import Linker, Plan


class Debug(Linker):
    name = "debug"
    history = True

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        from accel_conformance.checks.debug_mode import run_checked

        return functools.partial(run_checked, plan)


@accel.hookimpl
def accel_linkers() -> list[type[Linker]]:
    return [Debug]


@accel.hookimpl
def accel_modes() -> list[accel.Mode]:
    return [accel.Mode("debug", "fast_run", name="debug")]


@accel.hookimpl
def accel_commands() -> list[Any]:
    from accel_conformance.runner.cli import conform

    return [conform]
