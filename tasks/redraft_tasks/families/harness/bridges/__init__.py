"""Programs that run under a harness's own Python, and so import nothing of Redraft's."""
