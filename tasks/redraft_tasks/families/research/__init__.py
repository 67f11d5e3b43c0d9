"""Questions that an agent answers by searching and reading."""
