"""Tasks for any job that a command can score."""
