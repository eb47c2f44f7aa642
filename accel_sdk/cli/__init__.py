"""The `accel` command. Plugins add to it through the hook `accel_commands`."""

from accel_sdk.cli.group import main

__all__ = ["main"]
