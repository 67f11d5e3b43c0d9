"""A tool task on disk: `task.yaml`, `tools.json`, `checks.py`, and its environment."""

import json
import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from msgspec import Raw

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC, checksum, read_text
from redraft_core.chat.messages import Tool
from redraft_core.models.origin import WHOLE
from redraft_core.sandbox.base import Limits
from redraft_core.store.task_file import TaskFile
from redraft_tasks.families.tools.settings import Split
from redraft_tasks.json_text import parse_value

TOOLS, CHECKS, CODE, STATE = "tools.json", "checks.py", "environment.py", "state.json"
Call = tuple[str, dict[str, Any]]


class ToolSpec(TaskFile):
    """A tool task's `task.yaml`, in which `source` names the environment."""

    request: str
    about: str = ""
    split: Split | None = None
    split_by: Literal["task", "environment"] = "task"
    mcp: bool = False
    class_name: str = "Environment"
    error: str = '{"error": "{message}"}'
    alternatives: tuple[tuple[str, ...], ...] = ()
    now: datetime = datetime(2026, 1, 1, 12)
    limits: Limits = Limits(seconds=10, memory_mib=1024)

    @property
    def held_out_as(self) -> str:
        """Training on one split of an environment leaves the others held out."""
        joint = WHOLE if self.split_by == "environment" else "/"
        return f"{self.source}{joint}{self.split}" if self.split else self.source


class ToolFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec = spec = ToolSpec.read(path / SPEC)
        self.tools = read_tools(path / TOOLS)
        self.checks = read_text(path / CHECKS, max_mib=16)
        self.code = "" if spec.mcp else read_text(path / CODE, max_mib=16)
        state = {} if spec.mcp else read_value(path / STATE)
        if not isinstance(state, dict):
            raise UsageError(f"{path / STATE} must hold a JSON object.")
        self.state = as_raw(state)
        if not spec.request.strip():
            raise UsageError(f"{path / SPEC}: request is empty. It is what the agent is asked.")
        if "{message}" not in spec.error:
            raise UsageError(f"{path / SPEC}: error must hold {{message}}.")
        named = {name for group in spec.alternatives for name in group}
        if unknown := named - {tool.name for tool in self.tools}:
            raise UsageError(f"{path / SPEC}: alternatives names {min(unknown)}, which is no tool.")
        facts = spec.model_dump(mode="json", exclude={"split", "split_by"})
        self.checksum = checksum([facts, self.tools, self.checks, self.code, self.state])


def as_raw(value: Any) -> Raw:
    """Encoded with Python's `json`, which keeps Infinity and NaN."""
    return Raw(json.dumps(value).encode())


def read_value(path: Path) -> Any:
    return parse_value(read_text(path), path)


def read_tools(path: Path) -> list[Tool]:
    return parse_tools(read_value(path), path)


def parse_tools(listed: Any, origin: object) -> list[Tool]:
    """In OpenAI's form or MCP's, as a list or as the reply to `tools/list`."""
    for wrapper in ("result", "tools"):
        listed = listed.get(wrapper, listed) if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or not listed:
        raise UsageError(f"{origin} must hold a list of tools, in MCP's form or OpenAI's.")
    tools = [_tool(raw, f"{origin}, tool {number}") for number, raw in enumerate(listed, 1)]
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise UsageError(f"{origin}: two tools are named {name}.")
    return tools


def _tool(raw: Any, place: str) -> Tool:
    raw = raw.get("function", raw) if isinstance(raw, dict) else raw
    if not isinstance(raw, dict) or not re.fullmatch(r"[\w./-]{1,128}", str(raw.get("name") or "")):
        raise UsageError(f"{place} needs a `name` of letters, digits, `_`, `-` and `.`.")
    schema = raw.get("inputSchema") or raw.get("input_schema") or raw.get("parameters") or {}
    if not isinstance(schema, dict):
        raise UsageError(f"{place}: its schema must be a JSON object.")
    whole = {"type": "object", "properties": {}} | schema
    required = whole.get("required") or []
    is_listed = isinstance(required, list) and all(isinstance(name, str) for name in required)
    if not (is_listed and isinstance(whole["properties"] or {}, dict)):
        raise UsageError(f"{place}: `properties` must be an object, and `required` list names.")
    return Tool(str(raw["name"]), str(raw.get("description") or ""), whole)


def takes(tool: Tool, arguments: dict[str, Any]) -> bool:
    """Whether the arguments' names fit the tool."""
    return {*(tool.parameters.get("required") or ())} <= arguments.keys() <= tool.arguments.keys()


def write_calls(calls: list[Call]) -> str:
    """A candidate: the calls that ran, one a line."""
    lines = (json.dumps({"name": n, "arguments": a}, ensure_ascii=False) for n, a in calls)
    return "[\n" + ",\n".join(lines) + "\n]\n"


def parse_calls(listed: Any) -> list[Call] | None:
    if not isinstance(listed, list) or not all(isinstance(call, dict) for call in listed):
        return None
    if any(call.keys() & {"args", "input", "parameters"} for call in listed):
        return None  # The arguments would be silently ignored.
    calls = [(call.get("name"), call.get("arguments", {})) for call in listed]
    is_sound = all(isinstance(name, str) and isinstance(given, dict) for name, given in calls)
    return calls if is_sound else None
