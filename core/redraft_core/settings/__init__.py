"""Parses, layers and compares settings."""
