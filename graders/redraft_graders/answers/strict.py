"""The exact match for a user's own questions, in which signs, points and symbols count."""

import re
import unicodedata
from decimal import Decimal

STRICT_MATCH = "strict match"
"""Names this rule in a run, where a judged run names its judge's prompt."""

# Not NFKC, which would turn 10⁶ into 106.
_TYPED = str.maketrans("\u2212\u2010\u2011\u2013\u2018\u2019\u201c\u201d", "----''\"\"")
# Beside a slash, a space is no separator: 1 125/200 is a mixed fraction.
_THOUSANDS = re.compile(
    r"(?<![\d.,])(?!(?<=/)\d+ |\d+ \d+/\d)[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*(?!,?\d)"
)
_LEADING_NUMBER = re.compile(
    r"([^\w.]*)((?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?)(?!\.?\d)(.*)"
)


def matches_strictly(response: str, gold: str) -> bool:
    return _meaning(response) == _meaning(gold)


def _meaning(answer: str) -> tuple[str | Decimal, ...]:
    text = " ".join(unicodedata.normalize("NFC", answer).casefold().translate(_TYPED).split())
    text = _THOUSANDS.sub(lambda number: number[0].replace(number[1], ""), text)
    text = re.sub(r"(?<!\d) | (?!\d)|(?<=[^.])[.。]$", "", text)  # 1 1/2 is not 11/2.
    # Only a leading number is taken by its value, since Python 3.10 is not Python 3.1.
    if number := _LEADING_NUMBER.fullmatch(text):
        return number[1], Decimal(number[2]), number[3]
    return (text,)
