"""The loop's own tools, and whether a call can be acted on."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from redraft_core.chat.messages import Tool, ToolCall, text_tool
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import BadCall, Task
from redraft_core.store.trajectory import Trajectory

FINISH = text_tool("finish", PROMPTS("finish_tool"))
READ_SKILL = text_tool("read_skill", PROMPTS("read_skill_tool"), "name")
UPDATE_CONTEXT = text_tool("update_context", PROMPTS("update_context_tool"), "context")
_TYPES = {"string": str, "number": float, "integer": int, "boolean": bool}


def offered_tools(task: Task, settings: LoopSettings) -> dict[str, Tool]:
    """A task whose `submit` is named `finish` has no other way to end."""
    if settings.actions != "tools":
        return {}
    tools = [*task.tools, *([READ_SKILL] if settings.skill_folder else [])]
    if task.submit:
        # Only in a chain does the agent see all rounds, and so know whether more would help.
        can_finish = task.submit.name != FINISH.name and settings.strategy == "chain"
        tools += [task.submit, *([FINISH] if can_finish else [])]
    return {tool.name: tool for tool in tools}


def checked_arguments(
    call: ToolCall, tools: Mapping[str, Tool], task: Task, state: Trajectory
) -> dict[str, Any]:
    """Raises BadCall, which tells the agent why the call does not run."""
    reply, tool = state.last_reply, tools.get(call.name)
    if reply.cut_off:
        raise BadCall(PROMPTS("cut_off"))
    if tool is None:
        raise BadCall(PROMPTS("unknown_tool", names=list(tools) or ["none"]))
    if state.is_forced and task.submit and tool is not task.submit:
        raise BadCall(PROMPTS("answer_now", submit=task.submit.name))
    is_alone = len(reply.message.tool_calls) <= 1
    if call.name in task.rules.exclusive_tools and not (is_alone or state.is_forced):
        raise BadCall(PROMPTS("not_alone"))
    if tool is FINISH and not state.rounds_in_context:
        raise BadCall(PROMPTS("nothing_to_finish"))
    if (given := call.parsed()) is None:
        raise BadCall(PROMPTS("not_json"))
    if task.rules.checks_arguments and tool is not READ_SKILL and tool is not task.submit:
        return given
    return {
        name: _checked(name, given.get(name), schema)
        for name, schema in tool.arguments.items()
        if name in tool.parameters.get("required", ())
        or "default" in schema
        or given.get(name) not in (None, "")
    }


def coerce_types(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A server's parser may leave a number as text, or turn text into a number."""
    return {name: _coerce(value, tool.arguments.get(name, {})) for name, value in arguments.items()}


def _coerce(value: Any, schema: Mapping[str, Any]) -> Any:
    kind: Any = _TYPES.get(str(schema.get("type")), Any)
    if kind is str and type(value) in (int, float):
        return str(value)
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, kind, strict=False)
    return value


def _checked(name: str, value: Any, schema: Mapping[str, Any]) -> Any:
    """Unlike a JSON schema validator, it refuses blank text, and leaves arrays to their tool."""
    if value in (None, "") and "default" in schema:
        return schema["default"]
    kind, value = _TYPES.get(str(schema.get("type"))), _coerce(value, schema)
    if (
        value is None
        or (kind and type(value) is not kind)
        or (kind is str and not value.strip() and schema.get("minLength") != 0)
        or (kind in (int, float) and not schema.get("minimum", -1e308) <= value < math.inf)
    ):
        raise BadCall(PROMPTS("bad_argument", name=name, kind=schema.get("type")))
    return value
