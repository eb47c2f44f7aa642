"""Arrays, the storage behind them, and the ways in which their elements are moved and shared."""
