"""The addresses that an answer gives as its sources."""

import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote

_ENDS = r"\s<>\"()\[\]`\u201c\u201d\u3001\u3002\uff08\uff09\uff0c\uff1b"
"""Characters that end an address. They include Chinese punctuation, since Chinese has no spaces."""
_ADDRESS = re.compile(rf"(?:https?|corpus)://(?:[^{_ENDS}]|\([^\s()]*\))+")


def cited(evidence: Any) -> Iterator[str]:
    """Models do not keep to the schema: they also write texts, and several addresses in one."""
    if isinstance(evidence, list):
        for each in evidence:
            yield from cited(each)
    elif isinstance(evidence, dict):
        url = evidence.get("url")
        if isinstance(url, str) and re.fullmatch(r"(corpus://|(?!.*://))[^:]*\.[^:]*", url):
            yield url.strip()  # A file's name may hold spaces, or stand alone.
        else:
            yield from cited(url or list(evidence.values()))
    elif isinstance(evidence, str):
        yield from (url.rstrip(".,;:'*!?") for url in _ADDRESS.findall(evidence))


def normalise_url(url: str) -> str:
    """A key that is the same for every spelling of an address, and for every anchor in its page."""
    address = re.sub(r"(?i)^\w+://(www\.)?", "", unquote(url.partition("#")[0]).strip())
    host, _, path = address.partition("/")
    return f"{host.lower()}/{path}".rstrip("/")


def refers_to(citation: str, page: str) -> bool:
    """Both are normalised. A citation may be cut at its first space, or end in a line number."""
    is_noted = citation.startswith(page) and re.match(r"$| |:\d+(-\d+)?$", citation[len(page) :])
    return bool(is_noted) or page.startswith(f"{citation} ")


def marked(evidences: Any, unseen: Collection[str]) -> Any:
    """Each piece of evidence that cites such an address lists it under `unseen`."""
    if isinstance(evidences, list):
        return [marked(each, unseen) for each in evidences]
    if not (found := [url for url in cited(evidences) if url in unseen]):
        return evidences
    entry = evidences if isinstance(evidences, dict) else {"evidence": evidences}
    return entry | {"unseen": found}
