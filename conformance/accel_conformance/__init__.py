"""Checks that backends and units compute what NumPy would."""
