"""Injects faults into tool calls, and knows how to recover from them."""
