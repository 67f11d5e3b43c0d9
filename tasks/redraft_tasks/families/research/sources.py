"""Chooses where searches and pages come from."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.models.http import open_session, read_key
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.run import read_manifest
from redraft_tasks.families.research.settings import ResearchTrackSettings
from redraft_tasks.web.addresses import PublicResolver
from redraft_tasks.web.documents import Pages, Search
from redraft_tasks.web.engines import Searxng, Serper
from redraft_tasks.web.extraction import Extractor
from redraft_tasks.web.pages import Direct, Jina

MOST_AT_ONCE = 256
"""The limit for searches, and for visits. Each takes a connection, and one call may make ten."""
_PLAIN_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?(/[^?#\s]*)?")


@dataclass(frozen=True)
class Sources:
    search: Search | None = None
    pages: Pages | None = None
    corpus_checksum: str | None = None
    replay: Path | None = None
    is_corpus: bool = False
    """Whether a corpus is searched, or was in the run that is replayed."""
    unsearched: Sequence[str] = ()
    """The files of the corpus that could not be read."""
    searching: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_AT_ONCE))
    visiting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_AT_ONCE))


def chosen_sources(settings: ResearchTrackSettings) -> dict[str, Any]:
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
    if searxng and not _PLAIN_ADDRESS.fullmatch(searxng):
        raise UsageError(
            "The address of SearXNG must look like http://HOST:PORT. It is stored, so it may hold "
            "no login or query."
        )
    has_serper = os.environ.get("SERPER_API_KEY") and not settings.searxng_url
    has_jina = os.environ.get("JINA_API_KEY") or os.environ.get("JINA_API_URL")
    return {
        "search": settings.search or ("serper" if has_serper else "searxng" if searxng else None),
        "pages": settings.pages or ("jina" if has_jina else "direct"),
        "searxng_url": searxng,
    }


@asynccontextmanager
async def open_sources(settings: ResearchTrackSettings) -> AsyncIterator[Sources]:
    if settings.replay:
        was_local = read_manifest(settings.replay).settings.get("corpus")
        yield Sources(replay=settings.replay, is_corpus=bool(was_local))
        return
    async with AsyncExitStack() as stack:
        extractor = Extractor()
        stack.push_async_callback(extractor.close)
        if settings.corpus:
            from redraft_tasks.web.corpus import Corpus

            corpus = await Corpus.open(settings.corpus, extractor, settings.data_path)
            await extractor.close()
            yield Sources(
                corpus, corpus, corpus.checksum, is_corpus=True, unsearched=corpus.unsearched
            )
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
        spool = stack.enter_context(Scratch())
        direct = Direct(guarded, session, settings.allow_hosts, extractor, spool)
        is_direct = settings.pages == "direct"
        yield Sources(search, direct if is_direct else Jina(session, direct, settings.retries))
