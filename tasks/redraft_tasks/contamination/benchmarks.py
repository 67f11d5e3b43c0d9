"""Finds benchmark items in training data: by id, by source, and by text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message
from redraft_tasks.contamination.settings import Decontamination
from redraft_tasks.contamination.tool_benchmarks import ALLOWED, NOT_INSTALLED, ToolBenchmarks
from redraft_tasks.family import TrackSpec
from redraft_tasks.registry import benchmarks, family_named
from redraft_tasks.selection import DATA_ROOT


@dataclass(frozen=True)
class Item:
    track: str
    id: str
    source: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.track} {self.id}"


def _items_of(spec: TrackSpec, data: Path) -> list[Item]:
    if (items := spec.benchmark_items(data)) is None:
        family = family_named(spec.family)
        folders = spec.load(data, family.settings(), None).folders
        items = [(each.name, family.source_of(each), family.text_of(each)) for each in folders]
        if not items or not all(text for _, _, text in items):
            raise UsageError(
                f"Training data cannot be checked against the benchmark {spec.name}, whose texts "
                f"Redraft cannot find. Give {type(spec).__name__} a method `benchmark_items`."
            )
    return [Item(spec.name, *item) for item in items]


class Benchmarks:
    def __init__(self, settings: Decontamination, prefix: str = "--") -> None:
        """`prefix` is what the user types before a key of these settings, such as `dataset.`."""

        def key(name: str) -> str:
            return prefix + (name.replace("_", "-") if prefix.startswith("--") else name)

        self._allowed = settings.allow_benchmarks
        self.tools: ToolBenchmarks | None = None
        self.checked: dict[str, str] = {}
        """What was at hand, for each track."""
        if settings.data_root != DATA_ROOT and not settings.data_root.is_dir():
            raise UsageError(f"{key('data_root')}: there is no folder {settings.data_root}.")
        self._ids: list[str] = []
        self._items: list[Item] = []
        named: list[Item] = []
        for track, spec in benchmarks().items():
            if track in settings.allow_benchmarks:
                self.checked[track] = ALLOWED
                continue
            given = settings.benchmark_paths.get(track)
            path = given or settings.data_root / track
            found = _items_of(spec, path) if given or any(path.glob("[!.]*")) else []
            ids = spec.benchmark_ids()
            if given and not found:
                raise UsageError(
                    f"{given} holds nothing of {track}. Check {key('benchmark_data')}."
                )
            fallback = "ids alone" if ids else "not at hand"
            self.checked[track] = counted(len(found), "item") if found else fallback
            self._items += found
            named += [*found, *(Item(track, name, name) for name in ids)]
            self._ids += ids
        # Ids such as 12 mean nothing outside their own set.
        self._names = {item.id.casefold(): item for item in named if len(item.id) >= 16}
        self._names |= {item.source.casefold(): item for item in named}
        if self._items:
            from redraft_tasks.contamination.overlap import Overlap  # scikit-learn takes a second.

            self._overlap = overlap = Overlap([item.text for item in self._items])
            limits = settings.max_similarity, settings.max_overlap
            self._reworded = lru_cache(maxsize=256)(lambda text: overlap.rewording(text, *limits))

    def add_tool_benchmarks(self) -> ToolBenchmarks:
        """For data with tool tasks. Other data need not wait for the harnesses to load."""
        self.tools = ToolBenchmarks(self._allowed)
        self.checked |= self.tools.checked
        return self.tools

    def differ_from(self, earlier: Mapping[str, str]) -> bool:
        """Whether data that was checked against `earlier` should be checked again."""
        return any(what not in (earlier.get(n), NOT_INSTALLED) for n, what in self.checked.items())

    def by_chat(
        self, messages: Sequence[Message], tools: Iterable[Mapping[str, Any]]
    ) -> str | None:
        said = (message.content for message in messages if message.role == "user")
        match = self.by_text(messages)
        return match or (self.tools.by_content(said, tools) if self.tools else None)

    def by_name(self, *names: str) -> str | None:
        for name in map(str.casefold, names):
            plain = re.sub(r"[\W_]+", "-", name)
            inside = next((each for each in self._ids if each in plain), name)
            if item := self._names.get(inside):
                return f"{item}, by id or source"
        return None

    def by_text(self, messages: Sequence[Message]) -> str | None:
        """A user's message matches if it rewords an item. Other text must nearly copy one."""
        if not self._items:
            return None
        asked = (message.content for message in messages if message.role == "user")
        parts = ((m.content, m.reasoning, *(c.arguments for c in m.tool_calls)) for m in messages)
        match = next(filter(None, map(self._reworded, asked)), None)
        match = match or self._overlap.copy("\n".join(map("\n".join, parts)))
        return f"{self._items[match[0]]}, by its text ({match[1]:.2f})" if match else None
