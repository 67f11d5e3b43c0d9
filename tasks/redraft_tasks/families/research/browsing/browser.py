"""One case's searches and visits, which are stored, replayed and filtered for leaks."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import TypeVar

import msgspec

from redraft_tasks.families.research.browsing.citations import normalise_url, refers_to
from redraft_tasks.families.research.browsing.leaks import LeakGuard
from redraft_tasks.families.research.browsing.store import STORE, Store
from redraft_tasks.families.research.sources import Sources
from redraft_tasks.training import UNSEEN
from redraft_tasks.web.documents import Hit, Page, Unavailable

T = TypeVar("T")
_WITHHELD = "it is withheld, because it may be a copy of the benchmark"


class Browser:
    def __init__(self, sources: Sources, folder: Path, guard: LeakGuard | None) -> None:
        self._sources = sources
        self._guard = guard
        self.store = Store(folder / STORE)
        self.own = self.store
        """What this chain has asked for. Among parallel chains, only the results are shared."""
        self._asking = defaultdict[tuple[str, str], asyncio.Lock](asyncio.Lock)
        self._recordings: Sequence[Store] = ()
        if sources.replay:
            seeds = (sources.replay / "cases").joinpath(*folder.parts[-3:-1]).glob(f"*/{STORE}")
            own_first = sorted(seeds, key=lambda path: (path.parent.name != folder.name, path))
            self._recordings = [Store(path) for path in own_first]

    def for_chain(self, folder: Path) -> "Browser":
        folder.mkdir(parents=True, exist_ok=True)
        chains = copy(self)
        chains.own = Store(folder / STORE)
        return chains

    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        engine, kind = self._sources.search, "scholar_searches" if is_scholarly else "searches"
        live = (lambda: engine.search(query, is_scholarly)) if engine else None
        async with self._sources.searching:
            hits = await self._stored(kind, query, list[Hit], live)
        return [hit for hit in hits if not self._is_leak(hit.url, hit.title, hit.snippet)]

    async def visit(self, url: str) -> Page:
        if self._is_leak(url):
            raise Unavailable(_WITHHELD)
        pages = self._sources.pages
        live = (lambda: pages.fetch(url)) if pages else None
        async with self._sources.visiting:
            page = await self._stored("visits", url, Page, live)
        if self._is_leak(page.url, page.text):
            raise Unavailable(_WITHHELD)
        return page

    async def unseen(self, urls: Iterable[str]) -> list[str]:
        """The URLs that no search or visit of the case returned. Each is noted for the report."""
        pages = {url: normalise_url(url) for url in urls}
        missing, shown = set(pages.values()), self._shown()
        while missing and (url := await anext(shown, None)) is not None:
            page = normalise_url(url)
            missing = {each for each in missing if not refers_to(each, page)}
        for page in sorted(missing):
            self.store.note(UNSEEN, page)
        return [url for url, page in pages.items() if page in missing]

    async def _shown(self) -> AsyncIterator[str]:
        for kind in ("searches", "scholar_searches", "visits"):
            for asked in self.store.asked(kind):
                body = await self.store.get(kind, asked)
                match msgspec.json.decode(body or b"[]", type=list[Hit] | Page | str):
                    case Page(url, text) if not self._was_withheld(url, text):
                        yield asked
                        yield url
                    case list(hits):
                        for hit in hits:
                            if not self._was_withheld(hit.url, hit.title, hit.snippet):
                                yield hit.url

    def _was_withheld(self, url: str, *texts: str) -> bool:
        """The store decides, since a regrade does not know whether the leak guard was on."""
        cause = self._guard and self._guard.cause(url, *texts)
        return bool(cause) and url in self.store.asked(f"leaks_by_{cause}")

    def _is_leak(self, url: str, *texts: str) -> bool:
        if cause := self._guard and self._guard.cause(url, *texts):
            self.store.note(f"leaks_by_{cause}", url)
        return bool(cause)

    async def _stored(
        self, kind: str, asked: str, shape: type[T], live: Callable[[], Awaitable[T]] | None
    ) -> T:
        try:
            async with self._asking[kind, asked]:  # Or chains would each pay for the same.
                return await self._stored_or_live(kind, asked, shape, live)
        finally:
            if self.own is not self.store:
                self.own.note(kind, asked)

    async def _stored_or_live(
        self, kind: str, asked: str, shape: type[T], live: Callable[[], Awaitable[T]] | None
    ) -> T:
        """A result is stored as JSON. A failure is stored as a JSON string with the reason."""
        body = await self.store.get(kind, asked)
        if live and (body is None or body.startswith(b'"')):
            try:
                result = await live()
            except Unavailable as reason:
                self.store.note(f"failed_{kind}", asked)
                await self.store.put(kind, asked, msgspec.json.encode(str(reason)))
                raise
            await self.store.put(kind, asked, msgspec.json.encode(result))
            return result
        if body is None:
            body = await self._recorded(kind, asked)
            await self.store.put(kind, asked, body)
        if body.startswith(b'"'):
            raise Unavailable(msgspec.json.decode(body))
        return msgspec.json.decode(body, type=shape)

    async def _recorded(self, kind: str, asked: str) -> bytes:
        for recording in self._recordings:
            if body := await recording.get(kind, asked):
                return body
        self.store.note("replay_misses", asked)
        raise Unavailable("it is not in the recording that stands in for the web")
