"""Faults in tool calls: their families, their injection, and how to recover from them."""
