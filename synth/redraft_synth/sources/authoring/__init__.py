"""Tasks that a teacher writes."""
