"""The grammar's statements, each as its lines."""

# Importing a module adds its productions, and their order decides which kernel a seed gives.
from accel_conformance.inputs.fuzzing.statements import assignments, control, idioms, helpers  # noqa: F401, I001
from accel_conformance.inputs.fuzzing.statements.blocks import (
    Lines,
    block,
    own_element,
    shown,
    under,
)
from accel_conformance.inputs.fuzzing.statements.control import parallel_head, parallel_loop

__all__ = ["Lines", "block", "own_element", "parallel_head", "parallel_loop", "shown", "under"]
