"""Chooses where each model comes from, and where cases are played."""
