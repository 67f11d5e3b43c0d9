"""Finds what gives a table's label away: a column, or the way in which its rows are split."""
