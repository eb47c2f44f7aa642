"""Prints each kind of IR node, and each mutant's site, that the quick level never launches.

Only the layers that are the same for every seed count, less the checks that only add size.
"""

from typing import get_args

from accel_broken.mutants import mutants
from mutate import FIXED, Level

from accel_sdk import ir

SLOW = ("memory/large-", "memory/grids", "constructs/long/", "faults/")

if __name__ == "__main__":
    level = Level("quick", seed=0)
    unreached = {*get_args(ir.Node), *(mutant.site for mutant in mutants().values())}
    for name in level.checks:
        if name.startswith(FIXED) and not name.startswith(SLOW):
            unreached -= level.record(name).reached.keys()
    print(*sorted(map(str, unreached)), sep="\n")
