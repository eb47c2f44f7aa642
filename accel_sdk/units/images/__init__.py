"""Batches from a folder of images. Threads decode, and the device does geometry and colour."""

from accel_sdk.units.images.loader import ImageLoader

__all__ = ["ImageLoader"]
