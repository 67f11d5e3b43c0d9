"""Other data: chats in OpenAI's or ShareGPT's form."""

from collections.abc import Iterator
from pathlib import Path

from redraft_core.store.dataset import read_rows
from redraft_synth.dataset.chats import Chat, RowOrigin


def chats_in(path: Path) -> Iterator[Chat | str]:
    """For a row that is left out, the reason."""
    for number, row in enumerate(read_rows(path), 1):
        replies = [at for at, message in enumerate(row.messages) if message.role == "assistant"]
        reasons = dict.fromkeys(replies, "masked_in_source")
        reasons |= dict.fromkeys(row.supervised, "mixed_in")
        origin = RowOrigin(str(number), path.name)
        yield row.left_out or Chat(row.messages, row.tools, reasons, origin)
