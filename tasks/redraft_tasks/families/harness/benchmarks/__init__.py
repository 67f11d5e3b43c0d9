"""One module for each benchmark: its tasks, its weights and what its harness needs."""
