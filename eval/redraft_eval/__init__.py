"""Turn runs into curves, comparisons and reports."""
