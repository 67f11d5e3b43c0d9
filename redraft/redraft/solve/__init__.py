"""`redraft solve`: makes a task of the user's own problem, runs it, and hands over the result."""
