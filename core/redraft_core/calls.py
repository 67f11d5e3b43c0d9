"""Checks a tool call against the tool's schema."""

import math
from typing import Any

import msgspec

from redraft_core.messages import Tool

_TYPES = {"string": str, "number": float, "integer": int, "boolean": bool}


class BadArgument(Exception):
    """Holds the name of the argument."""


def checked_arguments(tool: Tool, given: dict[str, Any]) -> dict[str, Any]:
    """The tool's own arguments. Numbers may come as text, as some servers' parsers leave them."""
    checked: dict[str, Any] = {}
    for name, schema in tool.parameters["properties"].items():
        value = schema.get("default") if given.get(name) is None else given[name]
        if value is None and "default" in schema:
            checked[name] = None
            continue
        kind: Any = _TYPES.get(schema.get("type"), Any)
        try:
            checked[name] = value = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError:
            raise BadArgument(name) from None
        is_blank = kind is str and not value.strip() and schema.get("minLength") != 0
        is_number = kind in (int, float)
        if is_blank or (is_number and not schema.get("minimum", -1e308) <= value < math.inf):
            raise BadArgument(name)
    return checked
