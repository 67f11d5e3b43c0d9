"""The text of a document. As a program, it serves `extraction.py` one document at a time."""

import io
import logging
import math
import os
import signal
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Literal

import msgspec

from redraft_core.base.files import unix_lines, well_formed
from redraft_core.base.processes import end_with_parent
from redraft_tasks.web.documents import Page
from redraft_tasks.web.parts import PART_LENGTH, part_of

CPU_SECONDS, MEMORY_BYTES = 120, 2 * 2**30
DEEPEST_CALLS = 20_000
"""The recursion limit. A page that never closes its tags nests them by the thousand."""
READY = b"ready\n"
LIBRARIES = "mammoth", "pypdfium2", "selectolax", "w3lib"
Kind = Literal["text", "html", "pdf", "docx"]


class Document(msgspec.Struct):
    kind: Kind
    url: str | None
    charset: str | None
    content: bytes = b""
    path: bytes = b""
    """The path of a file that holds the content, in place of `content`."""
    part: int | None = None
    """The number of the part that is wanted, or None for all."""


def text_of(document: Document) -> str:
    """The whole text, or at least enough to tell whether more follows the wanted part."""
    # Only a worker pays for these imports.
    import ftfy
    from w3lib.encoding import html_to_unicode

    from redraft_tasks.web.html_text import html_text
    from redraft_tasks.web.pdf_text import pdf_text

    path = Path(os.fsdecode(document.path)) if document.path else None
    if document.kind == "pdf":
        return pdf_text(path or document.content, PART_LENGTH * (document.part or math.inf))
    raw = path.read_bytes() if path else document.content
    if document.kind == "docx":
        return html_text(_word_as_html(raw), None)
    header = document.charset and f"text/html; charset={document.charset}"
    encoding, text = html_to_unicode(header, raw, url=document.url)
    # As in `read_text`: one Windows byte must not garble a page that is otherwise UTF-8.
    text = ftfy.fix_encoding(text) if encoding == "cp1252" else text
    return html_text(text, document.url) if document.kind == "html" else unix_lines(text)


def _word_as_html(raw: bytes) -> str:
    import mammoth

    without_data = mammoth.images.img_element(lambda image: {})
    converted = mammoth.convert_to_html(
        io.BytesIO(raw), convert_image=without_data, style_map="comment-reference => sup"
    )
    return str(converted.value)


def _within_limits(document: Document) -> Page:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Ends the process: no parser can catch it.
    try:
        text = well_formed(text_of(document).strip())
    except Exception:  # Whatever a parser raises, the document is at fault.
        text = ""
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    url = document.url or ""
    return part_of(url, text, document.part) if document.part else Page(url, text)


def main() -> None:
    import resource

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    end_with_parent(os.getppid())
    logging.disable()
    warnings.simplefilter("ignore")
    os.nice(10)  # The event loop, which keeps the model busy, has priority.
    with suppress(ValueError, OSError):  # A lower limit holds already.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # Imported up front, or a broken installation would look like pages without text.
    for name in LIBRARIES:
        import_module(name)
    sys.setrecursionlimit(DEEPEST_CALLS)
    os.dup2(1, 2)
    replies.write(READY)
    replies.flush()
    for line in sys.stdin.buffer:
        page = msgspec.msgpack.encode(_within_limits(msgspec.json.decode(line, type=Document)))
        replies.writelines([b"%d\n" % len(page), page])
        replies.flush()


if __name__ == "__main__":
    main()
