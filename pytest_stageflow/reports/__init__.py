"""Reports read results and compute nothing."""
