"""Tries each draft, and keeps the tasks that are sound."""
