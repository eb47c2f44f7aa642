"""Rewrites of the IR that suit any target, and the loop that runs a list of them."""
