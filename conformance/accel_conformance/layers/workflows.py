from accel_conformance.checks.layers.workflows import compare_modes

__all__ = ["compare_modes"]
