"""A small MCP server: a to-do list in one JSON file, whose path is its argument."""

import json
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("todo")
store = Path(sys.argv[1])


@server.tool()
def list_items() -> str:
    """All items, and whether each is done."""
    return store.read_text()


@server.tool()
def add_item(title: str) -> str:
    """Add an item."""
    items = json.loads(store.read_text())
    store.write_text(json.dumps([*items, {"title": title, "done": False}]))
    return f"Added as number {len(items) + 1}."


@server.tool()
def finish(number: int) -> str:
    """Mark an item as done. The first has the number 1."""
    items = json.loads(store.read_text())
    if not 1 <= number <= len(items):
        raise ToolError(f"There is no item {number}.")
    items[number - 1]["done"] = True
    store.write_text(json.dumps(items))
    return "Marked as done."


if __name__ == "__main__":
    server.run()
