"""Algorithmic tasks: built in, or from online judges."""
