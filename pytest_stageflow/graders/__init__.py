"""Graders turn an output into a grade."""
