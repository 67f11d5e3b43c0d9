"""The searches and page visits of one case."""
