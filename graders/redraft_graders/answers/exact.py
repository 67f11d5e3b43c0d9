"""GAIA's rules for an exact match, which need no judge."""

import re
import string

_UNPUNCTUATED = str.maketrans("", "", string.punctuation)


def matches_exactly(response: str, gold: str) -> bool:
    if _number(gold) is None and re.search("[,;]", gold):
        given, wanted = re.split("[,;]", response), re.split("[,;]", gold)
        return len(given) == len(wanted) and all(map(_same_item, given, wanted))
    if _number(gold) is None:
        response, gold = (_squeezed(text).translate(_UNPUNCTUATED) for text in (response, gold))
        return response == gold
    return _same_item(response, gold)


def _same_item(given: str, wanted: str) -> bool:
    if (number := _number(wanted)) is None:
        return _squeezed(given) == _squeezed(wanted)
    return _number(re.sub("[$%,]", "", given)) == number


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).lower()
