"""The roles that models play in a case."""

AGENT = "agent"
"""The role of the model that works on the task."""
SUMMARISER, REVIEWER, JUDGE = "summariser", "reviewer", "judge"
USER, ANALYZER = "user", "analyzer"
ROLES = frozenset({SUMMARISER, REVIEWER, JUDGE, USER, ANALYZER})
