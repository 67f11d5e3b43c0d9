"""The wire formats of model servers."""
