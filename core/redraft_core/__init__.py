"""The loop, the stored formats, the model client, the sandbox and the batch runner."""
