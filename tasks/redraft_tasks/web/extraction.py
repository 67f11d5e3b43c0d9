"""Turns documents into text in other processes, since parsers hold the GIL, and can crash or hang.

`multiprocessing` is avoided, since it would run a Python API user's main script again.
"""

import asyncio
import io
import os
import re
import sys
import zipfile
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path

import msgspec

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import decode_file
from redraft_core.base.rows import require_known_encoding
from redraft_tasks.web import parsers
from redraft_tasks.web.documents import Page, Unavailable
from redraft_tasks.web.parts import require_text

MOST_WORKERS = 4


class Extractor:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(min(MOST_WORKERS, os.cpu_count() or 1))
        self._idle: list[Process] = []

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())

    async def file(self, path: Path) -> str:
        """All the text of a local file, whose suffix may say what it is."""
        kind = kind_of(path, path.suffix.lower())
        if kind == "text":
            text, is_guessed = decode_file(path)
            try:
                require_known_encoding(path, text, is_guessed)
            except UsageError:
                raise Unavailable("its encoding cannot be told, so save it as UTF-8") from None
            return text.strip()
        document = parsers.Document(kind, None, None, path=bytes(path.absolute()))
        return require_text(await self._in_worker(document), 1).text

    async def page(
        self, content: bytes | Path, media_type: str, url: str, charset: str | None, part: int
    ) -> Page:
        document = parsers.Document(kind_of(content, media_type), url, charset, part=part)
        if isinstance(content, bytes):
            document.content = content
        else:
            document.path = bytes(content.absolute())
        return require_text(await self._in_worker(document), part)

    async def _in_worker(self, document: parsers.Document) -> Page:
        async with self._slots:
            self._idle = [worker for worker in self._idle if worker.returncode is None]
            worker = self._idle.pop() if self._idle else await _start()
            assert worker.stdin
            assert worker.stdout
            try:
                worker.stdin.write(msgspec.json.encode(document) + b"\n")
                page = await worker.stdout.readexactly(int(await worker.stdout.readline()))
                self._idle.append(worker)
            except (ValueError, EOFError):
                raise Unavailable("it could not be parsed") from None
            finally:
                if worker not in self._idle:
                    await _stop(worker)
            return msgspec.msgpack.decode(page, type=Page)


async def _start() -> Process:
    # In its own session Ctrl-C cannot kill it, which would look like a page that broke the parser.
    argv = sys.executable, "-P", "-m", parsers.__name__
    worker = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    assert worker.stdout
    try:
        if await worker.stdout.readline() == parsers.READY:
            return worker
        errors = (await worker.communicate())[1].decode(errors="replace").strip()
    except asyncio.CancelledError:
        await _stop(worker)
        raise
    raise Failure("pages", f"the parser did not start: {errors.rpartition(chr(10))[2][:300]}")


async def _stop(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()


def kind_of(content: bytes | Path, declared: str) -> parsers.Kind:
    """`declared` is a media type or a suffix."""
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        start = file.read(8192)
        if start.startswith(b"PK\x03\x04"):
            with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
                names = zipfile.ZipFile(file).namelist()
                if any(name.startswith("word/document") for name in names):
                    return "docx"
    if re.match(rb"\W*%PDF-", start) or ("pdf" in declared and b"%PDF-" in start):
        return "pdf"
    if "htm" in declared or re.match(rb"(?i)[\s\x80-\xff]*<(!doctype html|html)", start):
        return "html"
    if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unavailable("it is neither text, HTML, PDF nor a .docx file")
    return "text"
