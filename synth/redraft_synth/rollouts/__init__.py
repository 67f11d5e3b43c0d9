"""Has teachers work on tasks."""
