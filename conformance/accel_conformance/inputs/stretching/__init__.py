"""Takes a unit or a kernel to real sizes, one dimension at a time."""
