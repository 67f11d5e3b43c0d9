"""Other data: chats in OpenAI's or ShareGPT's form."""

from collections.abc import Iterator
from pathlib import Path

from redraft_core.chat_forms import NotText
from redraft_core.dataset import json_lines, parse_row
from redraft_synth.dataset.chats import Chat, RowOrigin


def chats_in(path: Path) -> Iterator[Chat | None]:
    """None for a chat that is sound, but that Qwen's template could not render as text."""
    for number, (place, raw) in enumerate(json_lines(path), 1):
        try:
            row = parse_row(raw, place)
        except NotText:
            row = None
        roles = [message.role for message in row.messages] if row else []
        replies = [at for at, role in enumerate(roles) if role == "assistant"]
        if not row or not replies or "system" in roles[1:] or "user" not in roles[: replies[0]]:
            yield None
            continue
        reasons = dict.fromkeys(replies, "masked_in_source")
        reasons |= dict.fromkeys(row.supervised, "mixed_in")
        yield Chat(row.messages, row.tools, reasons, RowOrigin(str(number), path.name))
