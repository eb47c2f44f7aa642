"""The `device` fixture and `--accel-device`."""
