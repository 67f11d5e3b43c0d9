"""Start, check and stop a model server."""
