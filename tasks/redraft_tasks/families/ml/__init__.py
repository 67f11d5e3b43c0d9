"""Machine-learning tasks on tables."""
