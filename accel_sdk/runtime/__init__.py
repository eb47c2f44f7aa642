"""Devices, arrays, kernels and steps, and the discovery of the plugins that run them."""
