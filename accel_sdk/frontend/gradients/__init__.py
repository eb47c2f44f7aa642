"""Reverse-mode differentiation, from the translator's IR to more of the same."""
