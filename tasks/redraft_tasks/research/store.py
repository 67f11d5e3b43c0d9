"""What the web gave a case, kept in its folder, and what was withheld from the agent."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from redraft_core.errors import Failure

STORE = "web.sqlite"
_TABLES = """
CREATE TABLE IF NOT EXISTS results (kind, asked, body, PRIMARY KEY (kind, asked));
CREATE TABLE IF NOT EXISTS incidents (kind, about, PRIMARY KEY (kind, about));
"""


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, kind: str, asked: str) -> bytes | None:
        rows = self._read("SELECT body FROM results WHERE kind = ? AND asked = ?", kind, asked)
        return zlib.decompress(rows[0][0]) if rows else None

    def put(self, kind: str, asked: str, body: bytes) -> None:
        packed = zlib.compress(body, 1)
        self._run("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", kind, asked, packed)

    def note(self, kind: str, about: str) -> None:
        """Counted once, however often a step is repeated."""
        self._run("INSERT OR IGNORE INTO incidents VALUES (?, ?)", kind, about)

    def tallies(self) -> dict[str, int]:
        counts = "SELECT kind, count(*) FROM {} GROUP BY kind"
        return dict(self._read(f"{counts.format('results')} UNION {counts.format('incidents')}"))

    def _read(self, query: str, *values: object) -> list[Any]:
        return self._run(query, *values) if self._path.exists() else []

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
                return database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise Failure("storage", f"{self._path}: {error}") from None
