"""Units: their ports, their lifecycle, and the plans that run their steps."""
