"""MLE-bench, through the user's own installation of `mlebench`."""

MEDALS = ("gold", "silver", "bronze")
