"""Random kernels, whose oracle is their own text run by Python and NumPy.

To add a construct to the grammar, add a production to `expressions` or `statements`.
"""

from accel_conformance.inputs.fuzzing.cases import Argument, Case
from accel_conformance.inputs.fuzzing.programs import THEMES, Program, draw
from accel_conformance.inputs.fuzzing.shrinking import shrink

__all__ = ["THEMES", "Argument", "Case", "Program", "draw", "shrink"]
