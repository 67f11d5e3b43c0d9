"""Settings as a user gives them: by flags, environment variables and files."""
