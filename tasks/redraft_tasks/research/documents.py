"""What a search or a visit brings back."""

from typing import Protocol

from msgspec import Struct

RESULTS_PER_QUERY = 10
LONGEST_TEXT = 380_000


class Hit(Struct):
    title: str
    url: str
    snippet: str


class Page(Struct):
    url: str
    """After any redirects."""
    text: str


class Unavailable(Exception):
    """This page or query gave nothing. The message is for the agent, who can try another."""


class Search(Protocol):
    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        """Raises Unavailable; Failure if the service is down; UsageError if the run must stop."""


class Pages(Protocol):
    async def fetch(self, url: str) -> Page:
        """Raises as `Search.search` does."""
