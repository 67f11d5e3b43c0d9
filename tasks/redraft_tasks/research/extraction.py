"""Turns HTML and PDF into text, in other processes: parsers are slow, and can crash."""

import asyncio
import logging
import os
import re
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

from redraft_core.children import serve_parent
from redraft_core.files import decode_text, well_formed
from redraft_tasks.research.documents import Unavailable

LONGEST_TEXT = 380_000
MOST_PDF_PAGES = 200
SECONDS = 120
MOST_WORKERS = 8
# Python has other codecs too, and some take minutes.
_WEB_ENCODING = re.compile(r"(?i)utf-?(8|16)|iso|latin|windows|cp\d|gb|big5|shift|euc|koi8|tis")


def kind_of(content: bytes, declared: str) -> str:
    """`declared` is a media type or a file's suffix."""
    if b"%PDF-" in content[:1024]:
        return "pdf"
    if "htm" in declared or re.match(rb"(?i)\W*<(!doctype html|html)", content[:1024]):
        return "html"
    if b"\0" in content[:1024] and not content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unavailable("it is neither text, HTML nor PDF")
    return "text"


def _extract(content: bytes | str, kind: str, url: str | None, most_pages: int | None) -> str:
    logging.disable()
    signal.alarm(SECONDS)  # Ends the process, which no parser can catch.
    try:
        with warnings.catch_warnings(action="ignore"):
            import pypdfium2
            import trafilatura

            if kind == "pdf":
                with pypdfium2.PdfDocument(content) as pdf:
                    pages = (pdf[n].get_textpage() for n in range(len(pdf))[:most_pages])
                    return "\n\n".join(page.get_text_bounded() for page in pages).replace("\r", "")
            if isinstance(content, bytes):
                content = trafilatura.utils.decode_file(content)
            if "<html" not in content[:10_000].lower():  # It takes a mere fragment for no page.
                content = f"<html>{content}</html>"
            main = trafilatura.extract(content, url, favor_recall=True, include_links=True)
            title = getattr(trafilatura.extract_metadata(content), "title", None) or ""
            text = main or trafilatura.html2txt(content)
            return text if text.startswith(title) else f"{title}\n\n{text}"
    except Exception:  # Whatever a parser raises, the document is at fault.
        return ""
    finally:
        signal.alarm(0)


class Extractor:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(min(MOST_WORKERS, os.cpu_count() or 1))
        # One process each, so that a crash takes only its own document with it.
        self._idle: list[ProcessPoolExecutor] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().shutdown(wait=False)

    async def text(
        self, content: bytes, declared: str, url: str | None = None, charset: str | None = None
    ) -> str:
        """Only a page from the web, which has a `url`, is cut short."""
        kind = kind_of(content, declared)
        decoded = _decoded(content, charset) if kind != "pdf" else None
        if kind == "text":
            text = decoded or decode_text(content)
        else:
            text = await self._in_worker(decoded or content, kind, url)
        if not (text := well_formed(text.strip())):
            raise Unavailable("no text could be read from it")
        return text[: LONGEST_TEXT if url else None]

    async def _in_worker(self, content: bytes | str, kind: str, url: str | None) -> str:
        async with self._turns:
            if not self._idle:
                self._idle.append(ProcessPoolExecutor(1, get_context("spawn"), serve_parent))
            worker = self._idle.pop()
            job = worker.submit(_extract, content, kind, url, MOST_PDF_PAGES if url else None)
            try:
                text = await asyncio.wrap_future(job)
            except BrokenProcessPool:
                raise Unavailable("it could not be parsed") from None
            self._idle.append(worker)
            return text


def _decoded(content: bytes, charset: str | None) -> str | None:
    try:
        return content.decode(charset) if charset and _WEB_ENCODING.match(charset) else None
    except (LookupError, UnicodeError):
        return None
