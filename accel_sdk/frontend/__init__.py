"""From a kernel's Python to the IR."""
