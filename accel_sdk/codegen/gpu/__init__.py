"""The schedule for many thin cores. `schedule.py` lists its passes."""
