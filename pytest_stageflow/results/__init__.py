"""Verdicts, statistics, gates and the results file: pure functions over plain data."""
