"""Loops in the plain style, with one text for accel-sdk and for Numba."""

from corpus import dynamic, finance, geometry, graphs, images, physics, signals, statistics
from corpus.cases import CASES

__all__ = [
    "CASES",
    "dynamic",
    "finance",
    "geometry",
    "graphs",
    "images",
    "physics",
    "signals",
    "statistics",
]
