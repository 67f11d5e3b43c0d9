"""Make tasks, and turn runs into datasets."""
