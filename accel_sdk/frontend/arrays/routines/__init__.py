"""NumPy's functions that are written in the kernel language, with NumPy's names and parameters."""
