"""ML tasks from tables."""
