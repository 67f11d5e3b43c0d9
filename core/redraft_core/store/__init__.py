"""Reads and writes the stored formats."""
