"""Plans trials, and runs them ahead of their items."""
