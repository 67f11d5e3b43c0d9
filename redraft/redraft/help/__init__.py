"""What `--help` and the reference say about each command. No other command loads it."""
