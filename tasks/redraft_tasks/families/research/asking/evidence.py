"""Checks the evidence of an answer against the pages that the agent read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec

from redraft_core.base.nesting import decode_json
from redraft_tasks.families.research.answers import Answer
from redraft_tasks.families.research.asking.quotations import PageText
from redraft_tasks.families.research.browsing.citations import cited, normalise_url, refers_to
from redraft_tasks.web.documents import Page
from redraft_tasks.web.parts import PartAddress

MOST_CLAIMS = 50
_QUOTATION_KEYS = "evidence", "quote", "quotation", "text"


class Source(msgspec.Struct, frozen=True):
    url: str
    quote: str | None
    """The page's own text. None if nothing that the model quoted is in it."""


class CheckedAnswer(Answer):
    """Its `evidences` hold only what passed, so that no report shows the rest as a quotation."""

    evidences: Sequence[Source] = ()
    unread: Sequence[str] = ()
    """Addresses that were cited, but never read."""
    unverified: Sequence[str] = ()
    """Quotations that no page has."""
    pages_read: Sequence[str] = ()

    @classmethod
    def read(cls, candidate: str) -> Self:
        return msgspec.json.decode(candidate, type=cls)

    @property
    def is_quoted(self) -> bool:
        return any(source.quote for source in self.evidences)


class _Claim(NamedTuple):
    urls: list[str]
    words: str


def checked(given: Answer, pages: Mapping[str, Page]) -> CheckedAnswer:
    """`pages` are by the address that the agent asked for."""
    addresses = {asked: PartAddress.of(page.url).document for asked, page in pages.items()}
    claims = list(_claims(given.evidences))[:MOST_CLAIMS]
    passages: list[dict[str, str]] = [{} for _ in claims]
    for asked, page in pages.items():
        text = PageText(page.text)
        for claim, found in zip(claims, passages, strict=True):
            if passage := text.passage(claim.words):
                found.setdefault(addresses[asked], passage)
    sources, unread, unverified = [], [], []
    in_the_answer = _Claim(list(cited(given.answer)), "")
    for claim, found in zip([*claims, in_the_answer], [*passages, {}], strict=True):
        meant = {url: _page_meant(url, addresses) for url in claim.urls}
        unread += [url for url, page_url in meant.items() if not page_url]
        named = list(filter(None, meant.values()))
        # A true quotation under a wrong address belongs to the page that has it.
        holders = [url for url in named if url in found] or list(found)[:1]
        sources += [Source(url, found.get(url)) for url in holders or named]
        unverified += [claim.words] if claim.words and not found else []
    quoted = {source.url for source in sources if source.quote}
    sources = [source for source in sources if source.quote or source.url not in quoted]
    lists: Any = (sources, unread, unverified, addresses.values())
    return CheckedAnswer(given.answer, given.confidence, *([*dict.fromkeys(x)] for x in lists))


def _claims(evidence: Any) -> Iterator[_Claim]:
    """Models do not keep to the schema: they also write one object, texts, and JSON in a text."""
    if isinstance(evidence, list):
        for each in evidence:
            yield from _claims(each)
    elif isinstance(evidence, dict):
        words = next((w for key in _QUOTATION_KEYS if isinstance(w := evidence.get(key), str)), "")
        url = evidence.get("url")
        # A document of a corpus may have any address, such as a number.
        urls = list(cited(evidence)) or ([url.strip()] if isinstance(url, str) else [])
        yield _Claim(list(filter(None, urls)), words.strip())
    elif isinstance(evidence, str):
        try:
            if isinstance(decoded := decode_json(evidence), list | dict):
                yield from _claims(decoded)
                return
        except ValueError:
            pass
        urls, words = list(cited(evidence)), evidence
        for url in urls:
            words = words.replace(url, "")
        yield _Claim(urls, words.strip(" \n()[]<>:|"))


def _page_meant(url: str, addresses: Mapping[str, str]) -> str | None:
    """Its address after any redirects, or None if it was not read."""
    if url in addresses:
        return addresses[url]
    key = normalise_url(url)
    spellings = ((each, final) for asked, final in addresses.items() for each in (asked, final))
    return next((final for each, final in spellings if refers_to(key, normalise_url(each))), None)
