"""Finds benchmark items in training data: by id, by source, and by their telling words."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from redraft_core.errors import UsageError
from redraft_core.files import checksum, read_text
from redraft_core.messages import Message
from redraft_graders.cpp.problem import STATEMENT
from redraft_synth.dataset.settings import BENCHMARKS, DatasetSettings
from redraft_tasks.coding import frontier
from redraft_tasks.coding.competitions import LITE
from redraft_tasks.research import sets
from redraft_tasks.tracks import FRONTIER_CS, MLE_LITE

NEAR_COPY = 0.85
"""What it takes outside a task's own text, or for a short item: a page may share its subject."""
FEWEST_WORDS, SHORT_ITEM = 4, 8
WINDOW = 3
"""The words must lie within so many times the item's length."""
_BREAKS = str.maketrans(
    dict.fromkeys(f"{string.punctuation}\u2018\u2019\u201c\u201d\u2013\u2014", " ")
)
_UNSPACED = re.compile(r"[\u3000-\u9fff\uff00-\uffef]")


@dataclass(frozen=True)
class Item:
    track: str
    id: str
    source: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.track} {self.id}"


def _items(track: str, path: Path) -> Iterator[Item]:
    if track == FRONTIER_CS:
        for file in sorted(frontier.problems_in(path).glob(f"*/{STATEMENT}")):
            text = read_text(file).strip()
            yield Item(track, file.parent.name, f"problem-{checksum(text)}", text)
    elif track == MLE_LITE:
        for name in LITE:
            if (file := path / name / "prepared/public/description.md").is_file():
                yield Item(track, name, name, read_text(file))
    else:
        for question in sets.load(track, path)[0]:
            yield Item(track, question.id, f"question-{checksum(question.text)}", question.text)


def _words(text: str) -> list[str]:
    spaced = text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
    return spaced.casefold().translate(_BREAKS).split()


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS) | frozenset(string.ascii_lowercase)


@lru_cache(maxsize=2**18)
def _stem(word: str) -> str:
    """Crude, but the same for most forms of a word. Empty for one that tells nothing."""
    if word in _stop_words():
        return ""
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word)[:6] if word.isalpha() else word


def _stems(text: str) -> list[str]:
    return list(filter(None, map(_stem, _words(text))))


class Benchmarks:
    def __init__(self, settings: DatasetSettings) -> None:
        self.checked: dict[str, str] = {}
        """What was at hand, for each track."""
        self._max_overlap = settings.max_overlap
        ids = {MLE_LITE: LITE, sets.GAIA: sorted(sets.gaia_ids())}
        texts: list[Item] = []
        named: list[Item] = []
        for track in BENCHMARKS:
            if track in settings.allow_benchmarks:
                self.checked[track] = "allowed, so not checked"
                continue
            given = settings.benchmark_paths.get(track)
            path = given or settings.data_root / track
            found = list(_items(track, path)) if given or any(path.glob("[!.]*")) else []
            if given and not found:
                raise UsageError(f"{given} holds nothing of {track}. Check --benchmark-data.")
            fallback = "ids alone" if track in ids else "not at hand"
            self.checked[track] = f"{len(found)} items" if found else fallback
            texts += found
            named += [*found, *(Item(track, name, name) for name in ids.get(track, ()))]
        # Ids such as 12 mean nothing outside their own set.
        self._names = {item.id.casefold(): item for item in named if len(item.id) >= 16}
        self._names |= {item.source: item for item in named}
        self._index(texts)
        self._in_task = lru_cache(maxsize=1024)(self._best_match)

    def by_name(self, *names: str) -> str | None:
        for name in map(str.casefold, names):
            plain = re.sub(r"[\W_]+", "-", name)
            inside = next((each for each in LITE if each in plain), name)
            if item := self._names.get(inside):
                return f"{item}, by id or source"
        return None

    def by_text(self, messages: Sequence[Message]) -> str | None:
        if not self._items:
            return None
        asked = "\n".join(message.content for message in messages if message.role == "user")
        brief = next((message.content for message in messages if message.role == "user"), "")
        parts = ((m.content, m.reasoning, *(c.arguments for c in m.tool_calls)) for m in messages)
        return (
            self._in_task(brief, self._max_overlap)
            or self._best_match(asked[len(brief) :], self._max_overlap)
            or self._best_match("\n".join(map("\n".join, parts)), max(NEAR_COPY, self._max_overlap))
        )

    def _index(self, items: Sequence[Item]) -> None:
        """Each item's words, weighted by their rarity among all items so that they sum to 1."""
        stemmed = [(item, _stems(item.text)) for item in items]
        stemmed = [(item, stems) for item, stems in stemmed if len(set(stems)) >= FEWEST_WORDS]
        spread = Counter(stem for _, stems in stemmed for stem in set(stems))
        peers = Counter(item.track for item, _ in stemmed)
        within = Counter((item.track, stem) for item, stems in stemmed for stem in set(stems))
        self._columns = {stem: column for column, stem in enumerate(spread)}
        self._items: list[tuple[Item, int, dict[str, float]]] = []
        for item, stems in stemmed:
            size = peers[item.track] + 1
            rarity = {stem: float(np.log(size / within[item.track, stem])) for stem in stems}
            total = sum(rarity.values())
            self._items.append((item, len(stems), {s: r / total for s, r in rarity.items()}))
        cells = [
            (weight, self._columns[stem], row)
            for row, (_, _, weights) in enumerate(self._items)
            for stem, weight in weights.items()
        ]
        if cells:
            values, *places = zip(*cells, strict=True)
            self._weights = csr_array((values, tuple(places)))

    def _best_match(self, text: str, least: float) -> str | None:
        stems = set(map(_stem, set(_words(text))))
        columns = [self._columns[stem] for stem in stems & self._columns.keys()]
        if len(columns) < FEWEST_WORDS:
            return None
        anywhere = self._weights[columns].sum(axis=0)
        rows = np.flatnonzero(anywhere >= least)
        in_order = _stems(text) if len(rows) else []
        for row in rows[np.argsort(-anywhere[rows])]:
            item, length, weights = self._items[row]
            share = _most_in_a_window(in_order, weights, WINDOW * length)
            if share >= (max(least, NEAR_COPY) if len(weights) < SHORT_ITEM else least):
                return f"{item}, by {share:.0%} of its telling words"
        return None


def _most_in_a_window(stems: Sequence[str], weights: dict[str, float], window: int) -> float:
    hits = [(place, stem) for place, stem in enumerate(stems) if stem in weights]
    latest: dict[str, int] = {}
    most, inside, oldest = 0.0, 0.0, 0
    for place, stem in hits:
        while hits[oldest][0] <= place - window:
            left_at, left = hits[oldest]
            if latest[left] == left_at:
                inside -= weights[left]
                del latest[left]
            oldest += 1
        inside += 0 if stem in latest else weights[stem]
        latest[stem] = place
        most = max(most, inside)
    return most
