"""What the web gave a case, kept in its folder, and what was withheld from the agent.

The file only grows. An entry is a JSON line `[kind, asked, size]`, and then so many bytes of zlib.
"""

import asyncio
import zlib
from collections import Counter
from functools import cached_property
from pathlib import Path

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.base.files import not_through_a_link

STORE = "web.log"
_SMALL_BYTES = 2**15
"""A larger body is compressed in a thread, so that it does not block the event loop."""
_decode_head = msgspec.json.Decoder(tuple[str, str, int]).decode


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        """The file's size, not counting a last entry that a kill or a full disk cut short."""

    async def get(self, kind: str, asked: str) -> bytes | None:
        def read(start: int, size: int) -> bytes:
            with self._path.open("rb") as file:
                file.seek(start)
                try:
                    return zlib.decompress(file.read(size))
                except zlib.error as error:
                    raise self._damaged(error) from None

        place = self._index.get((kind, asked))
        return await asyncio.to_thread(read, *place) if place else None

    async def put(self, kind: str, asked: str, body: bytes) -> None:
        if len(body) <= _SMALL_BYTES:
            self._append(kind, asked, zlib.compress(body, 0))
        else:
            self._append(kind, asked, await asyncio.to_thread(zlib.compress, body, 1))

    def note(self, kind: str, about: str) -> None:
        """Record an event. It counts once, however often its step is repeated."""
        if (kind, about) not in self._index:
            self._append(kind, about, b"")

    def asked(self, kind: str) -> list[str]:
        return [asked for its_kind, asked in self._index if its_kind == kind]

    def counters(self) -> dict[str, int]:
        return dict(Counter(sorted(kind for kind, _ in self._index)))

    def _append(self, kind: str, asked: str, packed: bytes) -> None:
        places, head = self._index, msgspec.json.encode([kind, asked, len(packed)]) + b"\n"
        try:
            with open(self._path, "ab", opener=not_through_a_link) as file:
                if file.tell() != self._size:
                    file.truncate(self._size)
                file.write(head + packed)
        except OSError as error:
            error.filename = str(self._path)
            raise
        places[kind, asked] = self._size + len(head), len(packed)
        self._size += len(head) + len(packed)

    @cached_property
    def _index(self) -> dict[tuple[str, str], tuple[int, int]]:
        """Where each body starts, and its size. The latest entry counts."""
        places: dict[tuple[str, str], tuple[int, int]] = {}
        if not self._path.exists():
            return places
        whole = self._path.stat().st_size
        with self._path.open("rb") as file:
            while (head := file.readline()).endswith(b"\n"):
                try:
                    kind, asked, size = _decode_head(head)
                except ValueError as error:
                    raise self._damaged(error) from None
                if not 0 <= size <= whole - (start := file.tell()):
                    break
                places[kind, asked], self._size = (start, size), file.seek(start + size)
        return places

    def _damaged(self, error: Exception) -> Failure:
        return Failure("storage", f"{self._path} is damaged: {error}")
