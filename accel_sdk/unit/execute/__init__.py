"""Gives units their memory, plans their steps, and runs them."""
