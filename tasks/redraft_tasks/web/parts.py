"""A long document is read in parts. `URL#part-2` names one, and `URL#part-2-from-500` its rest."""

import re
from typing import NamedTuple, Self

from redraft_tasks.web.documents import Page, Unavailable

PART_LENGTH = 380_000
LONGEST_WORD = 100
_PLACE = re.compile(r"#part-([1-9][0-9]{0,5})(?:-from-([0-9]{1,7}))?$")


class PartAddress(NamedTuple):
    document: str
    part: int = 1
    start: int = 0
    """An offset in characters within that part."""

    @classmethod
    def of(cls, url: str) -> Self:
        if match := _PLACE.search(url):
            return cls(url[: match.start()], int(match[1]), int(match[2] or 0))
        return cls(url)

    def __str__(self) -> str:
        if self.start:
            return f"{self.document}#part-{self.part}-from-{self.start}"
        return self.document if self.part == 1 else f"{self.document}#part-{self.part}"


def word_boundary(text: str, length: int) -> int:
    """Where `text` can end within `length`, so that no word or number is split."""
    if len(text) <= length:
        return len(text)
    places = range(length, max(length - LONGEST_WORD, 0), -1)
    return next((at for at in places if text[at - 1].isspace()), length)


def part_of(url: str, text: str, number: int) -> Page:
    start, end = (word_boundary(text, n * PART_LENGTH) for n in (number - 1, number))
    return Page(url, text[start:end], has_more=end < len(text))


def require_text(page: Page, number: int) -> Page:
    if page.text:
        return page
    raise Unavailable("no text could be read from it" if number == 1 else "it has no such part")
