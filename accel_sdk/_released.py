"""The names under which the pickles of earlier releases look for what has moved."""

import importlib
import sys

from accel_sdk.runtime.launch import call, foreign

_MOVED = {
    "runtime.array": "runtime.memory.array",
    "runtime.cache": "runtime.backends.cache",
    "runtime.call": "runtime.launch.call",
    "runtime.foreign": "runtime.memory.dlpack",
    "runtime.layout": "runtime.memory.layout",
    "runtime.plugins": "runtime.backends.plugins",
    "runtime.step": "runtime.launch.step",
    "runtime.texture": "runtime.memory.texture",
    "unit.cloning": "unit.persist.cloning",
    "unit.pickling": "unit.persist.pickling",
    "unit.ports": "unit.declare.ports",
    "workflow.explaining": "workflow.explain",
    "workflow.merging": "workflow.all_reduce",
}

for old, new in _MOVED.items():
    sys.modules[f"accel_sdk.{old}"] = importlib.import_module(f"accel_sdk.{new}")
vars(call)["HostCall"] = foreign.ForeignCall
