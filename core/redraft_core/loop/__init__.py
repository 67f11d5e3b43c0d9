"""The loop that plays one case."""
