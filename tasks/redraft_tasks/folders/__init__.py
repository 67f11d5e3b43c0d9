"""Tasks that are kept as folders."""
