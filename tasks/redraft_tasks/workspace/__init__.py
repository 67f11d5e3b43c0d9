"""A shell and files for a coding agent."""
