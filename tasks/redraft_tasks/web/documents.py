"""What a search or a visit brings back."""

from typing import Protocol

from msgspec import Struct

RESULTS_PER_QUERY = 10
UNSEARCHED = "corpus_unsearched: "
"""Prefix of the counter of cases whose corpus had unreadable files. The files' names follow it."""


class Hit(Struct):
    title: str
    url: str
    snippet: str


class Page(Struct, omit_defaults=True):
    url: str
    """After any redirects."""
    text: str
    """One part of it, if it is long."""
    has_more: bool = False


class Unavailable(Exception):
    """This page or query gave nothing. The message is for the agent, who can try another."""


class Search(Protocol):
    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        """Raises Unavailable; Failure if the service is down; UsageError if the run must stop."""


class Pages(Protocol):
    async def fetch(self, url: str) -> Page:
        """The part that `url` names. Raises as `Search.search` does."""
