"""The state that a tool task acts on, and the sandboxed processes that run its code."""
