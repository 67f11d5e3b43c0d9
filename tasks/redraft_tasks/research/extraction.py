"""Turns documents into text in other processes, since parsers hold the GIL, and can crash or hang.

They are not multiprocessing's, which would run the main script of a user of the Python API again.
"""

import asyncio
import os
import re
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path

import msgspec

from redraft_core.errors import Failure
from redraft_tasks.research import parsers
from redraft_tasks.research.documents import Unavailable

MOST_WORKERS = 4


class Extractor:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(min(MOST_WORKERS, os.cpu_count() or 1))
        self._idle: list[Process] = []

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())

    async def text(
        self,
        content: bytes | Path,
        declared: str,
        url: str | None = None,
        charset: str | None = None,
    ) -> str:
        """`declared` is a media type or a suffix. Only a page, which has a `url`, is cut short."""
        if isinstance(content, bytes):
            document = parsers.Document(_kind_of(content[:1024], declared), url, charset, content)
        else:
            with content.open("rb") as file:
                kind = _kind_of(file.read(1024), declared)
            document = parsers.Document(kind, url, charset, path=bytes(content.absolute()))
        is_quick = document.kind == "text" and not (url and document.path)
        if text := parsers.text_of(document) if is_quick else await self._in_worker(document):
            return text
        raise Unavailable("no text could be read from it")

    async def _in_worker(self, document: parsers.Document) -> str:
        async with self._turns:
            self._idle = [worker for worker in self._idle if worker.returncode is None]
            worker = self._idle.pop() if self._idle else await _start()
            assert worker.stdin
            assert worker.stdout
            try:
                worker.stdin.write(msgspec.json.encode(document) + b"\n")
                text = await worker.stdout.readexactly(int(await worker.stdout.readline()))
                self._idle.append(worker)
            except (ValueError, EOFError):
                raise Unavailable("it could not be parsed") from None
            finally:
                if worker not in self._idle:
                    await _stop(worker)
            return text.decode()


async def _start() -> Process:
    # In its own session, Ctrl-C cannot kill it and pass for a page that breaks the parser.
    argv = sys.executable, "-P", "-m", parsers.__name__
    worker = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    assert worker.stdout
    try:
        if await worker.stdout.readline() == parsers.READY:
            return worker
        said = (await worker.communicate())[1].decode(errors="replace").strip()
    except asyncio.CancelledError:
        await _stop(worker)
        raise
    raise Failure("pages", f"the parser did not start: {said.rpartition(chr(10))[2][:300]}")


async def _stop(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()


def _kind_of(start: bytes, declared: str) -> parsers.Kind:
    if b"%PDF-" in start:
        return "pdf"
    if "htm" in declared or re.match(rb"(?i)\W*<(!doctype html|html)", start):
        return "html"
    if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unavailable("it is neither text, HTML nor PDF")
    return "text"
