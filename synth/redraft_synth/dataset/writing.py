"""Makes chats into lines, writes each once, and counts what is in them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

import msgspec

from redraft_synth.dataset.chats import Chat, kind_of_reason
from redraft_synth.dataset.selection import KEPT
from redraft_synth.dataset.settings import DatasetSettings


@dataclass(frozen=True)
class Line:
    """A cleaned chat, ready to be written. Its text is empty if no turn has loss."""

    text: bytes
    fingerprint: bytes
    source: str
    turns: Counter[str]
    counts: Counter[str]


def line_of(chat: Chat, settings: DatasetSettings) -> Line:
    """A row ends at its last turn with loss."""
    supervised = chat.supervised
    end = supervised[-1] + 1 if supervised else 0
    tokens = [message.guess_tokens() for message in chat.messages[:end]]
    counts = chat.counts + Counter(
        tokens=sum(tokens),
        supervised_tokens=sum(tokens[at] for at in supervised),
        supervised_turns=len(supervised),
        with_reasoning=sum(bool(chat.messages[at].reasoning) for at in supervised),
    )
    text = msgspec.json.encode(chat.row(end, settings)) + b"\n" if end else b""
    turns = Counter(map(kind_of_reason, chat.reasons.values()))
    return Line(text, chat.fingerprint(end), chat.origin.source, turns, counts)


class RowWriter:
    def __init__(self, files: Mapping[str, IO[bytes]]) -> None:
        self._files = files
        self._seen: set[bytes] = set()
        self.rows: Counter[str] = Counter()
        self.turns: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.sources: dict[str, set[str]] = {split: set() for split in files}

    def write(self, line: Line, split: str) -> str:
        """Returns KEPT, or why it was left out."""
        if line.fingerprint in self._seen:
            self.counts["duplicate_rows"] += 1
            return "duplicate"
        self.turns.update(line.turns)
        self.counts.update(line.counts)
        if not line.text:
            return "no_turn_with_loss"
        self._seen.add(line.fingerprint)
        self._files[split].write(line.text)
        self.rows[split] += 1
        self.sources[split].add(line.source)
        return KEPT
