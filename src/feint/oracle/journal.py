"""The run's SQLite file: the ledger, every answer, the successes and the notes."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

_SCHEMA = """
CREATE TABLE IF NOT EXISTS stages (
    stage TEXT PRIMARY KEY, reserved INTEGER NOT NULL, answered INTEGER NOT NULL, retried INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS charges (image INTEGER PRIMARY KEY, queries INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS answers (digest BLOB NOT NULL UNIQUE, label INTEGER NOT NULL, scores BLOB);
CREATE TABLE IF NOT EXISTS successes (
    image INTEGER PRIMARY KEY, answer INTEGER, confidence REAL, levels REAL, stage TEXT,
    own_queries INTEGER, total_queries INTEGER, pixels BLOB);
CREATE TABLE IF NOT EXISTS notes (section TEXT, key TEXT, value TEXT, PRIMARY KEY (section, key));
"""
_LOOKUP_CHUNK = 900  # under SQLite's smallest limit on parameters

StoredAnswer = tuple[bytes, int, bytes | None]


class StageCount(NamedTuple):
    reserved: int
    answered: int
    retried: int


class Success(NamedTuple):
    """An image's best example. `own_queries` and `total_queries` are the counts when it first broke."""

    image: int
    answer: int
    confidence: float | None
    levels: float
    stage: str
    own_queries: int
    total_queries: int


class Journal:
    """A write outside `transaction()` is on disk when it returns."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;" + _SCHEMA)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._db.execute("BEGIN")
            yield

    def count(self, stage: str, *, reserved: int = 0, answered: int = 0, retried: int = 0) -> None:
        self._db.execute(
            "INSERT INTO stages VALUES (:stage, :reserved, :answered, :retried) ON CONFLICT DO UPDATE SET"
            " reserved = reserved + :reserved, answered = answered + :answered, retried = retried + :retried",
            {"stage": stage, "reserved": reserved, "answered": answered, "retried": retried},
        )

    def stages(self) -> dict[str, StageCount]:
        return {stage: StageCount(*row) for stage, *row in self._db.execute("SELECT * FROM stages ORDER BY rowid")}

    def charge(self, queries_by_image: Iterable[tuple[int, int]]) -> None:
        self._db.executemany(
            "INSERT INTO charges VALUES (?, ?) ON CONFLICT DO UPDATE SET queries = queries + excluded.queries",
            queries_by_image,
        )

    def charges(self) -> dict[int, int]:
        return dict(self._db.execute("SELECT * FROM charges"))

    def keep_answers(self, answers: Iterable[StoredAnswer]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", answers)

    def find_answers(self, digests: Sequence[bytes]) -> Iterator[StoredAnswer]:
        for start in range(0, len(digests), _LOOKUP_CHUNK):
            chunk = digests[start : start + _LOOKUP_CHUNK]
            yield from self._db.execute(f"SELECT * FROM answers WHERE digest IN ({','.join('?' * len(chunk))})", chunk)

    def keep_success(self, success: Success, pixels: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO successes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*success, pixels))

    def successes(self) -> dict[int, Success]:
        rows = self._db.execute(f"SELECT {', '.join(Success._fields)} FROM successes")
        return {row[0]: Success(*row) for row in rows}

    def example(self, image: int) -> bytes:
        return bytes(self._db.execute("SELECT pixels FROM successes WHERE image = ?", (image,)).fetchone()[0])

    def note(self, section: str, values: dict[str, Any]) -> None:
        """Keep JSON values by key. A key that is noted again keeps its place and takes the new value."""
        with self.transaction():
            self._db.executemany(
                "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
                [(section, key, json.dumps(value)) for key, value in values.items()],
            )

    def notes(self, section: str) -> dict[str, Any]:
        rows = self._db.execute("SELECT key, value FROM notes WHERE section = ? ORDER BY rowid", (section,))
        return {key: json.loads(value) for key, value in rows}

    def sections(self, prefix: str) -> dict[str, dict[str, Any]]:
        """The notes of every section that starts with `prefix`, by the rest of its name."""
        names = [name for (name,) in self._db.execute("SELECT section FROM notes GROUP BY 1 ORDER BY min(rowid)")]
        return {name.removeprefix(prefix): self.notes(name) for name in names if name.startswith(prefix)}
