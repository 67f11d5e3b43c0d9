"""Runs models on tracks."""
