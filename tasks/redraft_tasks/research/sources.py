"""Chooses where searches and pages come from, and gives one case its guarded, stored view."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from redraft_core.errors import UsageError
from redraft_core.http import open_session, read_key
from redraft_core.run import read_manifest
from redraft_core.settings import RunSettings
from redraft_tasks.research.addresses import PublicResolver
from redraft_tasks.research.documents import Hit, Page, Pages, Search, Unavailable
from redraft_tasks.research.engines import Searxng, Serper
from redraft_tasks.research.extraction import Extractor
from redraft_tasks.research.leaks import LeakGuard
from redraft_tasks.research.pages import Direct, Jina
from redraft_tasks.research.store import STORE, Store

T = TypeVar("T")
LONG_TEXT = 20_000
_WITHHELD = "it is withheld, because it may be a copy of the benchmark"


@dataclass(frozen=True)
class Sources:
    search: Search | None = None
    pages: Pages | None = None
    corpus_checksum: str | None = None
    replay: Path | None = None


def chosen_sources(settings: RunSettings) -> dict[str, Any]:
    """The settings that were left open, decided from the environment, so that they are recorded."""
    if settings.replay:
        return {"search": None, "pages": None}
    if settings.corpus or "corpus" in (settings.search, settings.pages):
        if not settings.corpus or {settings.search, settings.pages} - {None, "corpus"}:
            raise UsageError(
                "A corpus replaces the web: give --corpus, and no --search or --pages."
            )
        return {"search": "corpus", "pages": "corpus"}
    searxng = settings.searxng_url or os.environ.get("SEARXNG_URL") or None
    if searxng and (
        not searxng.startswith(("http://", "https://")) or "@" in urlsplit(searxng).netloc
    ):
        raise UsageError("The address of SearXNG must look like http://HOST:PORT, with no login.")
    has_serper = os.environ.get("SERPER_API_KEY") and not settings.searxng_url
    has_jina = os.environ.get("JINA_API_KEY") or os.environ.get("JINA_API_URL")
    return {
        "search": settings.search or ("serper" if has_serper else "searxng" if searxng else None),
        "pages": settings.pages or ("jina" if has_jina else "direct"),
        "searxng_url": searxng,
    }


@asynccontextmanager
async def open_sources(settings: RunSettings) -> AsyncIterator[Sources]:
    if settings.replay:
        read_manifest(settings.replay)
        yield Sources(replay=settings.replay)
        return
    async with AsyncExitStack() as stack:
        extractor = Extractor()
        stack.callback(extractor.close)
        if settings.corpus:
            from redraft_tasks.research.corpus import Corpus

            corpus = await Corpus.open(settings.corpus, extractor, settings.data_path)
            extractor.close()
            yield Sources(corpus, corpus, corpus.checksum)
            return
        session = await stack.enter_async_context(open_session())
        search: Search
        if settings.search == "serper":
            search = Serper(session, settings.retries, read_key("SERPER_API_KEY"))
        elif settings.searxng_url:
            search = Searxng(session, settings.retries, settings.searxng_url)
        else:
            raise UsageError(
                "There is nothing to search: set SERPER_API_KEY, --searxng-url or --corpus."
            )
        guarded = await stack.enter_async_context(open_session(resolver=PublicResolver()))
        direct = Direct(guarded, session, settings.allow_hosts, extractor)
        is_direct = settings.pages == "direct"
        yield Sources(search, direct if is_direct else Jina(session, direct, settings.retries))


class Browser:
    """One case's searches and visits."""

    def __init__(self, sources: Sources, folder: Path, guard: LeakGuard | None) -> None:
        self._sources = sources
        self._guard = guard
        self.store = Store(folder / STORE)
        self._recordings: Sequence[Store] = ()
        if sources.replay:
            seeds = (sources.replay / "cases").joinpath(*folder.parts[-3:-1]).glob(f"*/{STORE}")
            own_first = sorted(seeds, key=lambda path: (path.parent.name != folder.name, path))
            self._recordings = [Store(path) for path in own_first]

    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        engine, kind = self._sources.search, "scholar_searches" if is_scholarly else "searches"
        live = (lambda: engine.search(query, is_scholarly)) if engine else None
        hits = await self._stored(kind, query, list[Hit], live)
        return [hit for hit in hits if not await self._is_leak(hit.url, hit.title, hit.snippet)]

    async def visit(self, url: str) -> Page:
        if await self._is_leak(url):
            raise Unavailable(_WITHHELD)
        pages = self._sources.pages
        page = await self._stored(
            "visits", url, Page, (lambda: pages.fetch(url)) if pages else None
        )
        if await self._is_leak(page.url, page.text):
            raise Unavailable(_WITHHELD)
        return page

    async def _is_leak(self, url: str, *texts: str) -> bool:
        if self._guard is None:
            return False
        if sum(map(len, texts)) > LONG_TEXT:
            cause = await asyncio.to_thread(self._guard.cause, url, *texts)
        else:
            cause = self._guard.cause(url, *texts)
        if cause:
            self.store.note(f"leaks_by_{cause}", url)
        return bool(cause)

    async def _stored(
        self, kind: str, asked: str, shape: type[T], live: Callable[[], Awaitable[T]] | None
    ) -> T:
        """A result is stored as itself, and its absence as the reason."""
        body = self.store.get(kind, asked)
        if live and (body is None or body.startswith(b'"')):
            try:
                body = msgspec.json.encode(await live())
            except Unavailable as reason:
                body = msgspec.json.encode(str(reason))
                self.store.note(f"failed_{kind}", asked)
            self.store.put(kind, asked, body)
        elif body is None:
            body = next(filter(None, (each.get(kind, asked) for each in self._recordings)), None)
            if body is None:
                self.store.note("replay_misses", asked)
                raise Unavailable("it is not in the recording that stands in for the web")
            self.store.put(kind, asked, body)
        if body.startswith(b'"'):
            raise Unavailable(msgspec.json.decode(body))
        return msgspec.json.decode(body, type=shape)
