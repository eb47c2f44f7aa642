"""The gradient unit that any unit gets from its steps."""
