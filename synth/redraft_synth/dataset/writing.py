"""Writes each row once, and counts what is in them."""

from collections import Counter
from collections.abc import Mapping
from typing import IO

import msgspec

from redraft_synth.dataset.chats import Chat, kind_of_reason
from redraft_synth.dataset.selection import KEPT
from redraft_synth.dataset.settings import DatasetSettings


class RowWriter:
    def __init__(self, files: Mapping[str, IO[bytes]], settings: DatasetSettings) -> None:
        self._files = files
        self._settings = settings
        self._seen: set[bytes] = set()
        self.rows: Counter[str] = Counter()
        self.turns: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.sources: dict[str, set[str]] = {split: set() for split in files}

    def write(self, chat: Chat, split: str) -> str:
        """The chat's fate. Its row ends at its last turn with loss."""
        supervised = chat.supervised
        end = supervised[-1] + 1 if supervised else 0
        if end and (fingerprint := chat.fingerprint(end)) in self._seen:
            self.counts["duplicate_rows"] += 1
            return "duplicate"
        self.turns.update(map(kind_of_reason, chat.reasons.values()))
        if not end:
            return "no_turn_with_loss"
        self._seen.add(fingerprint)
        self._files[split].write(msgspec.json.encode(chat.row(end, self._settings)) + b"\n")
        self.rows[split] += 1
        self.sources[split].add(chat.origin.source)
        tokens = [message.guess_tokens() for message in chat.messages[:end]]
        self.counts.update(
            tokens=sum(tokens),
            supervised_tokens=sum(tokens[at] for at in supervised),
            supervised_turns=len(supervised),
            with_reasoning=sum(bool(chat.messages[at].reasoning) for at in supervised),
        )
        return KEPT
