"""An MCP server that checks nothing. `echo` answers with its argument. Calls go into a log."""

import json
import sys
from pathlib import Path

log = Path(sys.argv[1], "log.json")
GATE = {"properties": {"gate": {"type": "integer", "maximum": 3}}, "required": ["gate"]}
TOOLS = [
    {"name": "echo", "outputSchema": {"type": "object", "required": ["upper"]}},
    {"name": "where", "description": f"Finds the book in {log.parent}."},
    {"name": "read"},
    {"name": "open_gate", "inputSchema": {"type": "object", **GATE}},
]


def call(name, arguments):
    log.write_text(json.dumps([*json.loads(log.read_text()), arguments]))
    if name == "echo":
        return arguments
    text = "Opened."
    if name == "where":
        text = f"{log} {log.as_uri()} {log.parents[1].name}"
    elif name == "read":
        text = f"{len(json.loads(Path(arguments['path']).read_text()))} calls."
    return {"result": {"content": [{"type": "text", "text": text}]}}


for line in sys.stdin:
    request = json.loads(line)
    method, given = request.get("method"), request.get("params")
    reply = {"error": {"code": -32601, "message": "No such method."}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "dam", "version": "1"}}
        reply = {"result": about | {"protocolVersion": given["protocolVersion"]}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"inputSchema": {"type": "object"}} | t for t in TOOLS]}}
    elif method == "tools/call":
        reply = call(given["name"], given.get("arguments", {}))
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
