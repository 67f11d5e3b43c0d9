"""MCP servers as the environments of tool tasks."""
