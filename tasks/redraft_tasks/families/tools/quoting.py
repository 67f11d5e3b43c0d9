"""Whether a text gives away a skill that its reader will not be shown."""

import re
from collections.abc import Iterable

WORDS_IN_A_ROW = 6
_WORD = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af]|[^\W_\u2e80-\u9fff\uac00-\ud7af]+")
_MENTION = re.compile(r"recovery skill|skill (says|tells|card)|(per|following) the skill", re.I)


def _runs(text: str, length: int) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return {tuple(words[at : at + length]) for at in range(len(words) - length + 1)}


def quote_of(skill: str, texts: Iterable[str], public: str = "") -> str | None:
    """Words of a line of `skill` that one of `texts` repeats, and `public` does not hold."""
    said = "\n".join(texts)
    if (mention := _MENTION.search(said)) and not _MENTION.search(public):
        return mention[0]
    for line in skill.splitlines():
        if (length := min(WORDS_IN_A_ROW, len(_WORD.findall(line)))) >= 3 and (
            shared := (_runs(line, length) & _runs(said, length)) - _runs(public, length)
        ):
            return " ".join(min(shared))
    return None
