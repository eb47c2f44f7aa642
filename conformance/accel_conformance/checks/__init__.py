"""The checks: of one kernel, of one unit, and the layers of the whole suite."""
