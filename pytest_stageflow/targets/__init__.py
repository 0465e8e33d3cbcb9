"""Targets turn a case into an output."""
