"""A report for people: in the terminal, as a page, as plots and as sheets."""
