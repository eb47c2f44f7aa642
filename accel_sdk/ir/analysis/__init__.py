"""The questions that passes ask of the IR. Each is answered in one place."""
