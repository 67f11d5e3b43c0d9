"""Which of many texts a new one repeats or rewords. Rare words count most, and order not at all."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

NEAR_COPY = 0.85
FEWEST_WORDS, FEW_WORDS, MANY_WORDS = 4, 8, 100
COMMON = 200
"""A word in more items than this is common."""
WINDOW = 2
"""An item's words must lie within so many times its length."""
LONG_TEXT_MARGIN = 0.1
"""A long text has more chances to hold a short item's words by accident."""
_MARKS = f"{string.punctuation}\u2018\u2019\u201c\u201d\u2013\u2014"
_BREAKS = str.maketrans(_MARKS, " " * len(_MARKS))
_UNSPACED = re.compile(r"[\u3000-\u9fff\uff00-\uffef]")
_STOP_WORDS = frozenset(ENGLISH_STOP_WORDS) | frozenset(string.ascii_lowercase)

Weights = Mapping[str, float]
Match = tuple[int, float]
"""An item's index, and its score from 0 to 1."""


def _words(text: str) -> list[str]:
    text = re.sub(r"https?://\S+", " ", text) if "://" in text else text
    spaced = text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
    return spaced.casefold().translate(_BREAKS).split()


@lru_cache(maxsize=2**18)
def _stem(word: str) -> str:
    """Crude, but the same for most forms of a word."""
    if word in _STOP_WORDS or (word.isdigit() and len(word) < 3):
        return ""
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word)[:6] if word.isalpha() else word


def is_distinct(words: Sequence[str]) -> bool:
    """Whether enough of them say something for a match to be more than a shared subject."""
    return len(set(filter(None, map(_stem, words)))) >= FEW_WORDS


class _ColumnOfWord(dict[str, int]):
    """-1 for a word in no item. Much quicker than a cached function, and this is the hot path."""

    def __init__(self, columns: Mapping[str, int]) -> None:
        self._columns = columns

    def __missing__(self, word: str) -> int:
        if len(self) > 2**19:
            self.clear()
        self[word] = column = self._columns.get(_stem(word), -1)
        return column


class Overlap:
    def __init__(self, texts: Sequence[str], words: Callable[[str], list[str]] = _words) -> None:
        self._words = words
        items = list(map(self._stems, texts))
        frequency = Counter(stem for stems in items for stem in set(stems))
        self._highest_idf = math.log(len(items) + 1)
        self._idf = {stem: self._highest_idf - math.log(count) for stem, count in frequency.items()}
        self._columns = {stem: column for column, stem in enumerate(frequency)}
        self._column_of = _ColumnOfWord(self._columns)
        self._lengths = list(map(len, items))
        self._shares = list(map(self._shares_of, items))
        self._vectors = list(map(self._tfidf, items))
        self._by_tfidf = self._matrix(self._vectors)
        # Looking common words up would take most of the time, so a first pass takes them as found.
        rare = [{s: w for s, w in each.items() if frequency[s] <= COMMON} for each in self._shares]
        self._by_share = self._matrix(rare)
        self._common_share = self._matrix(self._shares).sum(axis=0) - self._by_share.sum(axis=0)

    def rewording(self, text: str, similarity: float, share: float) -> Match | None:
        """Matches by TF-IDF cosine, and a short item also by the presence of its words."""
        is_long = len(stems := self._stems(text)) > MANY_WORDS
        found = self._similar(stems, similarity)
        return found or self.copy(text, min(1, share + LONG_TEXT_MARGIN * is_long))

    def similar(self, text: str, similarity: float) -> Match | None:
        """By TF-IDF cosine alone."""
        return self._similar(self._stems(text), similarity)

    def _similar(self, stems: Sequence[str], similarity: float) -> Match | None:
        vector = self._tfidf(stems)
        known = [stem for stem in vector if stem in self._columns]
        rows = self._by_tfidf[[self._columns[stem] for stem in known]]
        cosines = np.array([vector[stem] for stem in known]) @ rows
        best = int(cosines.argmax())
        is_more_than_a_subject = len(vector.keys() & self._vectors[best].keys()) >= FEW_WORDS
        if cosines[best] >= similarity and is_more_than_a_subject:
            return best, min(1.0, float(cosines[best]))
        return None

    def copy(self, text: str, share: float = NEAR_COPY) -> Match | None:
        """An item whose words occur close together. A very short or long one needs NEAR_COPY."""
        present = set(map(self._column_of.__getitem__, self._words(text))) - {-1}
        at_most = self._common_share + self._by_share[np.fromiter(present, int)].sum(axis=0)
        in_order: list[str] = []
        for index in map(int, np.flatnonzero(at_most >= share - 1e-9)):
            shares, length = self._shares[index], self._lengths[index]
            is_middling = len(shares) >= FEW_WORDS and length <= MANY_WORDS
            needed = (share if is_middling else max(share, NEAR_COPY)) - 1e-9
            anywhere = (w for stem, w in shares.items() if self._columns[stem] in present)
            if at_most[index] >= needed and sum(anywhere) >= needed:
                in_order = in_order or self._stems(text)
                if (found := _most_in_a_window(in_order, shares, WINDOW * length)) >= needed:
                    return index, found
        return None

    def _stems(self, text: str) -> list[str]:
        return list(filter(None, map(_stem, self._words(text))))

    def _shares_of(self, stems: Sequence[str]) -> Weights:
        weights = {stem: self._idf[stem] for stem in stems}
        total = sum(weights.values())
        return {s: w / total for s, w in weights.items()} if len(weights) >= FEWEST_WORDS else {}

    def _tfidf(self, stems: Sequence[str]) -> Weights:
        """Without numbers, which in a long item are mostly sample data."""
        weights = {
            stem: (1 + math.log(count)) * self._idf.get(stem, self._highest_idf)
            for stem, count in Counter(filter(str.isalpha, stems)).items()
        }
        length = math.hypot(*weights.values())
        return {stem: weight / length for stem, weight in weights.items()}

    def _matrix(self, items: Sequence[Weights]) -> csr_array:
        """A row for each word, and a column for each item."""
        values = [weight for item in items for weight in item.values()]
        columns = [self._columns[stem] for item in items for stem in item]
        starts = np.cumsum([0, *map(len, items)])
        return csr_array((values, columns, starts), (len(items), len(self._columns))).T.tocsr()


def _most_in_a_window(stems: Sequence[str], weights: Weights, window: int) -> float:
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
