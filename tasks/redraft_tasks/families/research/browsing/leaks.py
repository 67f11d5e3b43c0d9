"""Recognises copies of a benchmark. It never knows the answer, so a block says nothing about it."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_BENCHMARK_SITES = re.compile(
    r"(?<![\w-])(huggingface\.co|hf\.co|hf\.space|hf-mirror\.com)(?![\w-])|/simple-evals"
    r"|browse_?comp|deepsearch_?qa|gaia-benchmark|lastexam\.ai|centerforaisafety/hle|/webthinker"
)
NGRAM_WORDS = 6
SHARE = 0.8
SHORTEST_EXCERPT = 12
LONG_TEXT, MOST_NGRAMS_TO_PROBE = 5000, 300


def _words(folded: str) -> list[str]:
    return re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", folded)


def _ngrams(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(NGRAM_WORDS)), strict=False)


class LeakGuard:
    def __init__(self, question: str, canary: str, is_benchmark: bool) -> None:
        self._ngrams = set(_ngrams(_words(question.casefold())))
        self._canaries = [canary, *re.findall(r"[0-9a-f-]{30,}", canary)] if canary else []
        self._is_benchmark = is_benchmark

    def cause(self, url: str, *texts: str) -> str | None:
        """Why the result must be withheld (`url`, `canary` or `question`), or None."""
        if self._is_benchmark and _BENCHMARK_SITES.search(unquote(url).lower()):
            return "url"
        if any(canary in text for canary in self._canaries for text in texts):
            return "canary"
        return "question" if any(map(self._repeats_the_question, texts)) else None

    def _repeats_the_question(self, text: str) -> bool:
        folded = text.casefold()
        if not self._ngrams or (len(folded) > LONG_TEXT and self._lacks_its_words(folded)):
            return False
        words = _words(folded)
        shared = len(self._ngrams.intersection(_ngrams(words)))
        # A search result shows only an excerpt of the question, and little else.
        ngrams = len(words) - NGRAM_WORDS + 1
        is_excerpt = len(words) >= SHORTEST_EXCERPT and shared >= SHARE * ngrams
        return is_excerpt or shared >= SHARE * len(self._ngrams)

    def _lacks_its_words(self, folded: str) -> bool:
        """A cheap test that rules out most pages, without splitting them into words."""
        if len(self._ngrams) > MOST_NGRAMS_TO_PROBE:
            return False
        held = {word for word in set().union(*self._ngrams) if word in folded}
        possible = sum(map(held.issuperset, self._ngrams))
        if possible >= SHARE * len(self._ngrams):
            return False
        # With so many words, the text cannot be an excerpt of the question either.
        return possible < SHARE * (len(_words(folded[:LONG_TEXT])) - NGRAM_WORDS + 1)
