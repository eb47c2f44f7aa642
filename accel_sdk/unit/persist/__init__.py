"""Copies of units: clones, pickles and snapshots."""
