"""Plugins, and what every backend shares: a driver's lifetime, its queue and the compile cache."""
