"""Workflows, and what a plugin needs to add a pass, a linker or a mode."""

from accel_sdk.unit.execute.plan import Plan, Task
from accel_sdk.workflow.linkers import Linker
from accel_sdk.workflow.modes import Mode, Pass, Query
from accel_sdk.workflow.profiling import Profile

__all__ = ["Linker", "Mode", "Pass", "Plan", "Profile", "Query", "Task"]
