"""What a unit declares: its settings, its ports and their shapes."""
