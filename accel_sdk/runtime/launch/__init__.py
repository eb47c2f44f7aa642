"""Steps: kernels that are bound to their arguments, and then linked into launches."""
