"""Tool use: an agent changes a database through tools, and checks judge the final state."""
