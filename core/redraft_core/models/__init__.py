"""Talks to a model's endpoint."""
