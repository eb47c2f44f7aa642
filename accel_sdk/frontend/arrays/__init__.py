"""NumPy's arrays in kernels. Each is a shape and a function from indices to a number."""
