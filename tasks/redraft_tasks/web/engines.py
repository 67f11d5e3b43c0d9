"""Web search, by Serper or SearXNG."""

import os
import re
from abc import ABC, abstractmethod
from typing import Any

import aiohttp
import msgspec

from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.http import Refusal, Retrier, proxy_for, quote, send
from redraft_tasks.web.documents import RESULTS_PER_QUERY, Hit, Unavailable

SECONDS = 60
_PROBE = {"q": "water"}
_SCHOLARLY = ("publicationInfo", "year", "citedBy", "pdfUrl")


class _Engine(ABC):
    name: str
    fix: str
    """What the user should check if the engine refuses."""

    def __init__(self, session: aiohttp.ClientSession, retries: int, key: str = "") -> None:
        self._session, self.key = session, key
        self._retrier = Retrier(self.name, retries)

    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        try:
            hits = await self._retrier.send(lambda: self._hits(query, is_scholarly))
        except Refusal as refusal:
            if refusal.is_transient:
                raise Failure("search", f"{self.name}: {refusal}") from None
            is_about_money = refusal.is_about_credit or "credit" in refusal.detail.lower()
            if refusal.status in (400, 413, 414, 422) and not is_about_money:
                raise Unavailable("the search engine refused this query") from None
            raise UsageError(
                f"{self.name}: {refusal}. {self.fix} The same command resumes."
            ) from None
        return [hit for hit in hits if hit.url][:RESULTS_PER_QUERY]

    @abstractmethod
    async def _hits(self, query: str, is_scholarly: bool) -> list[Hit]: ...

    async def _results(self, url: str, field: str, **options: Any) -> tuple[list[Any], Any]:
        raw = await send(self._session, url, SECONDS, self.key, proxy=proxy_for(url), **options)
        try:
            reply = msgspec.json.decode(raw, type=dict[str, Any])
            if field not in reply and reply.keys() & {"error", "message"}:
                is_denial = re.search(rb"(?i)\bkey\b|credit", raw)
                raise Refusal(403 if is_denial else 200, quote(raw, self.key))
            return msgspec.convert(reply.get(field) or [], list[dict[str, Any]]), reply
        except ValueError:
            raise Refusal(200, f"not search results: {quote(raw, self.key)}") from None


class Serper(_Engine):
    name = "Serper"
    fix = "Check SERPER_API_KEY and its credit."

    async def _hits(self, query: str, is_scholarly: bool) -> list[Hit]:
        url = os.environ.get("SERPER_API_URL") or "https://google.serper.dev/search"
        if is_scholarly:
            beside = f"{url.rstrip('/').removesuffix('/search')}/scholar"
            url = os.environ.get("SERPER_SCHOLAR_API_URL") or beside
        headers = {"X-API-KEY": self.key}
        results, _ = await self._results(url, "organic", json={"q": query}, headers=headers)
        return [_hit(each, "link", "snippet", "date", *_SCHOLARLY) for each in results]


class Searxng(_Engine):
    name = "SearXNG"
    fix = "Check --searxng-url, and that `json` is among search.formats in its settings."

    def __init__(self, session: aiohttp.ClientSession, retries: int, url: str) -> None:
        super().__init__(session, retries)
        self._url = f"{url.rstrip('/').removesuffix('/search')}/search"

    async def _hits(self, query: str, is_scholarly: bool) -> list[Hit]:
        if not (words := _plain_words(query)):
            return []
        params = {"q": words, "format": "json"}
        if is_scholarly:
            params["categories"] = "science"
        results, reply = await self._results(self._url, "results", params=params)
        # Nearly always some engine fails to answer. A query sure to have hits shows if all do.
        silent = not results and reply.get("unresponsive_engines")
        if silent and not (await self._results(self._url, "results", params=params | _PROBE))[0]:
            raise Refusal(200, f"its engines do not answer: {quote(str(silent))}")
        return [_hit(each, "url", "content", "publishedDate") for each in results]


def _plain_words(query: str) -> str:
    """To SearXNG, `!!` is a redirect, `!wp` an engine, `:de` a language and `<500` a time limit."""
    return re.sub(r"(?<!\S)([<:])(?=\w)", r"\1 ", re.sub(r"(?<!\S)!+", "", query)).strip()


def _hit(result: dict[str, Any], url: str, snippet: str, *others: str) -> Hit:
    facts = "".join(f" [{name}: {result[name]}]" for name in others if result.get(name))
    title, link, text = (str(result.get(name) or "") for name in ("title", url, snippet))
    return Hit(title[:300], link[:2000], text[:1000] + facts[:1000])
