"""Makes tool tasks: built in, from EnvScaler's files, for an MCP server, or by a teacher."""
