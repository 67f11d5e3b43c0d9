"""The commands under `redraft train`."""
