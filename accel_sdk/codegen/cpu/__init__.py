"""The schedule for a few fat cores with vector units. `schedule.py` lists its passes."""
