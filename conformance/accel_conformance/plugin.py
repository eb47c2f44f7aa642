"""What the suite adds to the SDK."""
