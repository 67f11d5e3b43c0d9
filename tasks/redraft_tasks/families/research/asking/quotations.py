"""Finds a quotation in a page. What is found is the page's own text, not the model's copy of it."""

import re
import unicodedata
from collections.abc import Iterator

FEWEST_WORDS = 2
LONGEST_OMISSION = 400
"""In characters. What a quotation leaves out is put back, since it may be a `not`."""
_UNSPACED = r"\u0e00-\u0eff\u3040-\u9fff"
_TOKEN = (  # Compiled at its first use, since its ranges of letters take 20 ms.
    rf"(?:(?<![\w%])[-\u2212\u2013])?(?:(?<![\w.])\.)?\d+(?:[.,]\d+)*"  # With its sign and point.
    rf"|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|[%$\u20ac\u00a3\u00a5<>=+^]|~~"
)
_FOOTNOTE = re.compile(r"\^\[[^\[\]]{1,20}\]")
_LINK = re.compile(r"\[([^\[\]]{0,500})\]\((?:[^()\s]|\([^()\s]*\)){0,2000}+\)")
_OMISSION = re.compile(r"\.\.\.|\u2026")
_BREAK = re.compile(r"(?:[.!?][\"')\u201d\u2019]* |\n)(?![a-z])|[\u3002\uff01\uff1f]")
"""The end of a sentence, a heading or a row. Before a small letter, a line has only wrapped."""
IN_QUOTES = re.compile(r'["\u201c]([^"\u201c\u201d]+)["\u201d]')
_MINUS = str.maketrans("\u2212\u2013", "--")


class PageText:
    """Letter case, spacing, punctuation and links may differ. Words and numbers may not."""

    def __init__(self, text: str) -> None:
        self._text = _plain(text)
        self._spans = [token.span() for token in re.finditer(_TOKEN, self._text)]
        self._tokens = _joined(self._text)

    def passage(self, quotation: str) -> str | None:
        """The page's sentences that it copies, also if the model put its own words around it."""
        whole = _plain(quotation)
        for words in (whole, *IN_QUOTES.findall(whole)):
            if found := self._find(words):
                return found
        return None

    def _find(self, words: str) -> str | None:
        pieces = [piece for piece in map(_joined, _OMISSION.split(words)) if piece.strip()]
        if sum(map(str.isalnum, (token[-1] for token in "".join(pieces).split()))) < FEWEST_WORDS:
            return None
        for start in self._places(pieces[0]):
            if end := self._end(start, pieces):
                first, last = (self._tokens.count(" ", 0, at) for at in (start, end - 1))
                return self._sentences(self._spans[first][0], self._spans[last - 1][1])
        return None

    def _places(self, piece: str) -> Iterator[int]:
        at = -1
        while (at := self._tokens.find(piece, at + 1)) >= 0:
            yield at

    def _end(self, at: int, pieces: list[str]) -> int | None:
        """Where the last piece ends, if each follows the one before it closely."""
        for piece in pieces:
            if (found := self._tokens.find(piece, at, at + LONGEST_OMISSION + len(piece))) < 0:
                return None
            at = found + len(piece) - 1
        return at + 1

    def _sentences(self, start: int, end: int) -> str:
        """Whole ones, since a `not` may just as well stand before the words, or after them."""
        text, low, high = self._text, max(start - LONGEST_OMISSION, 0), end + LONGEST_OMISSION
        breaks = [0, *(found.end() for found in _BREAK.finditer(text, low, high)), len(text)]
        first = max(at for at in breaks if at <= start)
        last = min(at for at in breaks if at >= end)
        shown = "..." * (first < low) + text[max(first, low) : min(last, high)]
        return " ".join(shown.split()) + "..." * (last > high)


def _plain(text: str) -> str:
    text = _LINK.sub(r"\1", _FOOTNOTE.sub("", unicodedata.normalize("NFC", text)))
    lines = (" ".join(line.split()) for line in text.replace("\u00ad", "").splitlines())
    return "\n".join(filter(None, lines))


def _joined(text: str) -> str:
    """Each token has a space on both sides, so that a search finds only whole ones."""
    return " ".join(["", *re.findall(_TOKEN, text), ""]).casefold().translate(_MINUS)
