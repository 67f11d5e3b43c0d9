"""Checks the evidence of an answer against the pages that the agent read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from redraft_core.base.nesting import decode_json
from redraft_tasks.families.research.answers import Answer
from redraft_tasks.families.research.asking.quotations import IN_QUOTES, PageText
from redraft_tasks.families.research.browsing.citations import cited, normalise_url, refers_to
from redraft_tasks.web.documents import Page
from redraft_tasks.web.parts import PartAddress

T = TypeVar("T")
MOST_CLAIMS = 50
LONGEST_NAME = 4
"""In an answer, more words than this between quotation marks are taken for a quotation."""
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
    unverified_in_text: Sequence[str] = ()
    """The same within the answer itself, which is never altered."""
    pages_read: Sequence[str] = ()
    unread_in_text: Sequence[str] = ()
    """Those of `unread` that the answer itself names."""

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
    in_text = [w for w in IN_QUOTES.findall(given.answer) if len(w.split()) > LONGEST_NAME]
    in_answer = [_Claim(list(cited(given.answer)), ""), *(_Claim([], w) for w in in_text)]
    passages = _passages({claim.words for claim in claims + in_answer}, pages)
    sources, unread = [], []
    for claim in claims + in_answer:
        meant = {url: _page_meant(url, addresses) for url in claim.urls}
        unread += [url for url, page in meant.items() if not page]
        named, found = list(filter(None, meant.values())), passages[claim.words]
        # A true quotation under a wrong address belongs to the page that has it.
        holders = [url for url in named if url in found] or list(found)[:1]
        sources += [Source(url, found.get(url)) for url in holders or named]
    quoted = {source.url for source in sources if source.quote}
    return CheckedAnswer(
        given.answer,
        given.confidence,
        _distinct(source for source in sources if source.quote or source.url not in quoted),
        unread=_distinct(unread),
        unverified=_distinct(words for _, words in claims if words and not passages[words]),
        unverified_in_text=_distinct(words for words in in_text if not passages[words]),
        pages_read=_distinct(addresses.values()),
        unread_in_text=_distinct(url for url in in_answer[0].urls if url in unread),
    )


def _distinct(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))


def _passages(quotations: set[str], pages: Mapping[str, Page]) -> dict[str, dict[str, str]]:
    """For each quotation, the pages that have it, with their own wording."""
    found: dict[str, dict[str, str]] = {words: {} for words in quotations}
    for page in pages.values():
        text = PageText(page.text)
        for words in quotations:
            if passage := text.passage(words):
                found[words].setdefault(PartAddress.of(page.url).document, passage)
    return found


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
