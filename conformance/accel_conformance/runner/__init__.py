"""Runs the suite in worker processes, and reports what it found."""
