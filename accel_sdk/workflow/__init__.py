"""What a plugin needs to change how workflows are optimised and run.

A workflow turns its units' steps into a `Plan`, which is a list of `Task`s. Each `Pass` rewrites
the plan, for example to fuse kernels, and a `Linker` then runs it. A `Mode` names the linker, and
picks the passes with a `Query`.
"""

from accel_sdk.unit.execute.plan import Plan, Task
from accel_sdk.workflow.linkers import Linker
from accel_sdk.workflow.modes import Mode, Pass, Query
from accel_sdk.workflow.profiling import Profile

__all__ = ["Linker", "Mode", "Pass", "Plan", "Profile", "Query", "Task"]
