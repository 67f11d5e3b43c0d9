"""Tells whether a server's own fields hold reasoning that we cannot read."""

from typing import Any

_SEALS = ("encrypted_content", "signature", "thought_signature", "thought_signatures")
_KINDS = ("reasoning", "reasoning.encrypted", "reasoning.summary", "redacted_thinking")


def holds_hidden_reasoning(value: Any) -> bool:
    """Signed, encrypted or summarised reasoning, at any depth. Ids and citations are none."""
    if isinstance(value, dict):
        if any(map(value.get, _SEALS)) or (
            value.get("type") in _KINDS and not value.get("content")
        ):
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(holds_hidden_reasoning, value))
