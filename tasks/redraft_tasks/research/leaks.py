"""Recognises copies of a benchmark. It never knows the answer, so a block says nothing about it."""

import re
from urllib.parse import unquote

_HOMES = re.compile(
    r"(?<![\w-])(huggingface\.co|hf\.co|hf\.space|hf-mirror\.com)(?![\w-])|/simple-evals"
    r"|browse_?comp|deepsearch_?qa|gaia-benchmark|lastexam\.ai|centerforaisafety/hle|/webthinker"
)
RUN_OF_WORDS = 6
SHARE = 0.8
SHORTEST_EXCERPT = 12


def _words(text: str) -> list[str]:
    return re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", text.casefold())


def _runs(words: list[str]) -> set[str]:
    starts = range(len(words) - RUN_OF_WORDS + 1)
    return {" ".join(words[start : start + RUN_OF_WORDS]) for start in starts}


class LeakGuard:
    def __init__(self, question: str, canary: str, is_benchmark: bool) -> None:
        self._runs = _runs(_words(question))
        self._canaries = [canary, *re.findall(r"[0-9a-f-]{30,}", canary)] if canary else []
        self._is_benchmark = is_benchmark

    def cause(self, url: str, *texts: str) -> str | None:
        """`url`, `canary` or `question`, if it must be withheld."""
        if self._is_benchmark and _HOMES.search(unquote(url).lower()):
            return "url"
        if any(canary in text for canary in self._canaries for text in texts):
            return "canary"
        return "question" if any(map(self._repeats_the_question, texts)) else None

    def _repeats_the_question(self, text: str) -> bool:
        words = _words(text)
        plain = f" {' '.join(words)} "
        shared = sum(f" {run} " in plain for run in self._runs)
        # A search result shows only an excerpt of the question, and little else.
        is_excerpt = len(words) >= SHORTEST_EXCERPT and shared >= SHARE * (
            len(words) - RUN_OF_WORDS + 1
        )
        return shared > 0 and (is_excerpt or shared >= SHARE * len(self._runs))
