"""Random kernels, whose oracle is their own text run by Python and NumPy.

To add a construct to the grammar, add a production to `expressions` or `statements`, or for
kernels that are written in NumPy to `array_expressions` or `array_statements`.
"""

from accel_conformance.inputs.fuzzing.array_programs import ARRAY_THEMES, draw_arrays
from accel_conformance.inputs.fuzzing.cases import Argument, Case
from accel_conformance.inputs.fuzzing.gradient_cases import GradientCase, draw_gradient
from accel_conformance.inputs.fuzzing.programs import THEMES, Program, draw
from accel_conformance.inputs.fuzzing.shrinking import shrink

__all__ = [
    "ARRAY_THEMES",
    "THEMES",
    "Argument",
    "Case",
    "GradientCase",
    "Program",
    "draw",
    "draw_arrays",
    "draw_gradient",
    "shrink",
]
