"""An MCP tool's result as text for the agent. Content that is not text is only described."""

import base64
import json
import re
from contextlib import suppress
from typing import Any

from mcp import MCPError
from mcp.types import CallToolResult, ContentBlock, TextContent, TextResourceContents

from redraft_tasks.json_text import json_or_none

_TEXT_TYPES = re.compile(r"text/|application/(.*\+)?(json|xml|yaml)\b")


def result_text(result: CallToolResult) -> str:
    parts = list(map(_part_text, result.content))
    data = result.structured_content
    texts = [part.text for part in result.content if isinstance(part, TextContent)]
    if data is not None and not _repeats(data, texts):
        parts.append(_as_json(data))
    return "\n".join(parts) if parts else "[no content]"


def refusal_text(error: MCPError) -> str:
    return error.message + (f" {_as_json(error.data)}" if error.data else "")


def plain_texts(result: CallToolResult) -> str:
    """The result without links or structured data. Older records hold a checksum of this form."""
    parts = [getattr(getattr(p, "resource", p), "text", f"[{p.type}]") for p in result.content]
    return "\n".join(parts) if parts else json.dumps(result.structured_content)


def _part_text(part: ContentBlock) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        about = {"name", "uri", "title", "description", "mime_type", "size"}
        facts = part.model_dump(by_alias=True, include=about, exclude_none=True)
        return f"[link {_as_json(facts)}]"
    if part.type != "resource":
        return f"[{part.type} of type {part.mime_type}, which cannot be shown]"
    resource = part.resource
    if isinstance(resource, TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    if _TEXT_TYPES.match(kind := resource.mime_type or "unknown"):
        with suppress(ValueError):
            return f"[resource {resource.uri}]\n{base64.b64decode(resource.blob).decode()}"
    return f"[resource {resource.uri} of type {kind}, which cannot be shown]"


def _repeats(data: Any, texts: list[str]) -> bool:
    """Whether the texts already hold `data`. SDKs wrap a result that is no object in one key."""
    values = list(map(json_or_none, texts))
    if data in values or data in texts:
        return True
    if not (texts and isinstance(data, dict) and len(data) == 1):
        return False
    ((key, inner),) = data.items()
    if key not in ("result", "content"):
        return False
    items = inner if isinstance(inner, list) and len(inner) == len(texts) else [inner]
    is_itemised = len(items) == len(texts) and all(
        item in forms for item, *forms in zip(items, texts, values, strict=True)
    )
    return is_itemised or (inner is not None and [inner] == values)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
