"""What a conforming device may compute: error bounds, exact results, and the comparison."""
