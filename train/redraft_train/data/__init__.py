"""Turns messages into batches of tokens."""
