"""Grades the answer to a question."""
