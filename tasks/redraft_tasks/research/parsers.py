"""The text of a document. As a program, it serves `extraction.py` one document at a time."""

import logging
import os
import re
import signal
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Literal

import ftfy
import msgspec

from redraft_core.files import unix_lines, well_formed
from redraft_tasks.research.documents import LONGEST_TEXT

MOST_PDF_PAGES = 200
LONGEST_HTML = 10_000_000
CPU_SECONDS, MEMORY_BYTES = 120, 2 * 2**30
READY = b"ready\n"
Kind = Literal["text", "html", "pdf"]
# Python has other codecs too, and some take minutes.
_WEB_ENCODING = re.compile(r"(?i)utf-?(8|16)|iso|latin|windows|cp\d|gb|big5|shift|euc|koi8|tis")


class Document(msgspec.Struct):
    kind: Kind
    url: str | None
    """Only a page from the web has one, and is cut short."""
    charset: str | None
    content: bytes = b""
    path: bytes = b""
    """Of a file that holds the content instead."""


def text_of(document: Document) -> str:
    url, path = document.url, Path(os.fsdecode(document.path)) if document.path else None
    if document.kind == "pdf":
        text = _from_pdf(path or document.content, MOST_PDF_PAGES if url else None)
    else:
        raw = path.read_bytes() if path else document.content
        decoded, is_html = _decoded(raw, document.charset), document.kind == "html"
        text = (
            _from_html(decoded or raw, url)
            if is_html
            else decoded
            or unix_lines(ftfy.fix_encoding(ftfy.guess_bytes(raw)[0]).removeprefix("\ufeff"))
        )
    return well_formed(text.strip()[: LONGEST_TEXT if url else None])


def _from_pdf(content: bytes | Path, most_pages: int | None) -> str:
    import pypdfium2

    with pypdfium2.PdfDocument(content) as pdf:
        pages = (pdf[n].get_textpage() for n in range(len(pdf))[:most_pages])
        return "\n\n".join(page.get_text_bounded() for page in pages).replace("\r", "")


def _from_html(content: bytes | str, url: str | None) -> str:
    import trafilatura

    html = trafilatura.utils.decode_file(content)[: LONGEST_HTML if url else None]
    if "<html" not in html[:10_000].lower():  # It takes a mere fragment for no page.
        html = f"<html>{html}</html>"
    main = trafilatura.extract(html, url, favor_recall=True, include_links=True)
    title = trafilatura.extract_metadata(html, extensive=False).title or ""
    text = main or trafilatura.html2txt(html)
    return text if text.startswith(title) else f"{title}\n\n{text}"


def _decoded(content: bytes, charset: str | None) -> str | None:
    try:
        return content.decode(charset) if charset and _WEB_ENCODING.match(charset) else None
    except (LookupError, ValueError):
        return None


def _within_limits(document: Document) -> str:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Ends the process: no parser can catch it.
    try:
        return text_of(document)
    except Exception:  # Whatever a parser raises, the document is at fault.
        return ""
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    import resource

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    logging.disable()
    warnings.simplefilter("ignore")
    os.nice(10)  # The loop, which keeps the model busy, comes first.
    with suppress(ValueError, OSError):  # A lower limit holds already.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # Now, or a broken installation would pass for pages without text.
    import pypdfium2  # noqa: F401
    import trafilatura  # noqa: F401

    os.dup2(1, 2)
    replies.write(READY)
    replies.flush()
    for line in sys.stdin.buffer:
        text = _within_limits(msgspec.json.decode(line, type=Document)).encode()
        replies.writelines([b"%d\n" % len(text), text])
        replies.flush()


if __name__ == "__main__":
    main()
