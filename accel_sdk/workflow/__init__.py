"""Workflows: units planned together, the passes that rewrite plans, and the linkers that run them."""
