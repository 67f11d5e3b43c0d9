"""What the web gave a case, kept in its folder, and what was withheld from the agent."""

import asyncio
import sqlite3
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from redraft_core.errors import Failure

STORE = "web.sqlite"
_TABLES = """
BEGIN;
CREATE TABLE IF NOT EXISTS results (kind, asked, body, PRIMARY KEY (kind, asked));
CREATE TABLE IF NOT EXISTS incidents (kind, about, PRIMARY KEY (kind, about));
"""
# One thread for all cases: a slow disk does not stop the loop, and one file is open at a time.
_DISK = ThreadPoolExecutor(1, "web-store")


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def get(self, kind: str, asked: str) -> bytes | None:
        if (kind, asked) not in self._keys:
            return None

        def read() -> bytes:
            rows = self._run("SELECT body FROM results WHERE kind = ? AND asked = ?", kind, asked)
            return zlib.decompress(rows[0][0])

        return await asyncio.wrap_future(_DISK.submit(read))

    async def put(self, kind: str, asked: str, body: bytes) -> None:
        def write() -> None:
            packed = zlib.compress(body, 1)
            self._run("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", kind, asked, packed)

        keys = self._keys
        await asyncio.wrap_future(_DISK.submit(write))
        keys.add((kind, asked))

    async def note(self, kind: str, about: str) -> None:
        """Counted once, however often a step is repeated."""
        if (kind, about) not in self._keys:
            query = "INSERT OR IGNORE INTO incidents VALUES (?, ?)"
            await asyncio.wrap_future(_DISK.submit(self._run, query, kind, about))
            self._keys.add((kind, about))

    def tallies(self) -> dict[str, int]:
        return dict(Counter(sorted(kind for kind, _ in self._keys)))

    @cached_property
    def _keys(self) -> set[tuple[str, str]]:
        query = "SELECT kind, asked FROM results UNION SELECT kind, about FROM incidents"
        return set(self._run(query) if self._path.exists() else ())

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
                return database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise Failure("storage", f"{self._path}: {error}") from None
