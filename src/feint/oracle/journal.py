"""The run's SQLite file: the ledger, every answer, the successes and the notes."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SCHEMA = """
CREATE TABLE IF NOT EXISTS stages (
    stage TEXT PRIMARY KEY, reserved INTEGER NOT NULL, answered INTEGER NOT NULL, retried INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS charges (images BLOB NOT NULL, each_image INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS answers (
    number INTEGER PRIMARY KEY, digest BLOB NOT NULL, label INTEGER NOT NULL, scores BLOB);
CREATE TABLE IF NOT EXISTS lookup (digest BLOB PRIMARY KEY, number INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS successes (
    image INTEGER, answer INTEGER, confidence REAL, levels REAL, stage TEXT, own_queries INTEGER,
    total_queries INTEGER, confirmed INTEGER, pixels BLOB, PRIMARY KEY (image, confirmed));
CREATE TABLE IF NOT EXISTS notes (section TEXT, key TEXT, value TEXT, PRIMARY KEY (section, key));
CREATE TABLE IF NOT EXISTS changed_images (image INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS trusted_successes AS SELECT * FROM successes LIMIT 0;
CREATE TABLE IF NOT EXISTS trusted_notes AS SELECT * FROM notes LIMIT 0;
"""
# With an exclusive lock the log needs no shared memory, which network drives lack. The cache's size is in KiB.
_SETTINGS = """
PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;
PRAGMA checkpoint_fullfsync=ON; PRAGMA cache_size=-8192;
"""
_DISCARDABLE = "section NOT IN ('journal', 'progress', 'resume')"
"""The other notes are about the run itself, and do not rest on the model's answers."""
DISCARDED = "discarded"
"""The stage of the queries whose answers were thrown away."""
_LOOKUP_CHUNK = 900  # under SQLite's smallest limit on parameters
MOST_RECENT = 50_000
"""Answers wait in memory for a place in `lookup` until there are this many. Indexing each batch as it comes would
rewrite a page of the file for every query."""

StoredAnswer = tuple[bytes, int, bytes | None]


class DamagedJournal(Exception):
    """Says what is wrong with it."""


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
    """A write outside `transaction()` is on disk when it returns. Only one thread at a time may use it."""

    def __init__(self, path: Path, *, existing: bool = False) -> None:
        """An `existing` journal must be whole: SQLite would take a missing or empty file for a new one."""
        if existing and not (path.is_file() and path.stat().st_size):
            raise DamagedJournal("it is missing or empty")
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._db.executescript(_SETTINGS)
            if existing:
                self._refuse_if_damaged()
            self._db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        except BaseException:
            self._db.close()
            raise
        self._mirrors: list[Callable[[], None]] = []
        self.mirror(self._load_recent)

    def close(self) -> None:
        self._db.close()
        self._mirrors.clear()

    def mirror(self, load: Callable[[], None]) -> None:
        """Call `load`, which copies from the journal into memory, now and after every rollback."""
        self._mirrors.append(load)
        load()

    def recover(self) -> None:
        """After an exception, which Ctrl-C can raise anywhere, bring memory back to what was committed."""
        self._db.rollback()
        self._db.execute("PRAGMA synchronous=FULL")
        for load in self._mirrors:
            load()

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[None]:
        """Without `flush`, a commit outlives the process at once, and a power cut after the next flush."""
        if self._db.in_transaction:
            yield
            return
        try:
            if not flush:
                self._db.execute("PRAGMA synchronous=NORMAL")
            self._db.execute("BEGIN")
            yield
            self._db.commit()
            if not flush:
                self._db.execute("PRAGMA synchronous=FULL")
        except BaseException:
            self.recover()
            raise

    def count(self, stage: str, *, reserved: int = 0, answered: int = 0, retried: int = 0) -> None:
        self._db.execute(
            "INSERT INTO stages VALUES (:stage, :reserved, :answered, :retried) ON CONFLICT (stage) DO UPDATE SET"
            " reserved = reserved + :reserved, answered = answered + :answered, retried = retried + :retried",
            {"stage": stage, "reserved": reserved, "answered": answered, "retried": retried},
        )

    def stages(self) -> dict[str, StageCount]:
        return {stage: StageCount(*row) for stage, *row in self._db.execute("SELECT * FROM stages ORDER BY rowid")}

    def charge(self, images: NDArray[np.int64], each: int) -> None:
        """Add `each` to the charge of an image every time that it is listed."""
        self._db.execute("INSERT INTO charges VALUES (?, ?)", (images.astype("<i4").tobytes(), each))

    def charges(self) -> dict[int, int]:
        charges: Counter[int] = Counter()
        for images, each in self._db.execute("SELECT * FROM charges"):
            for image in np.frombuffer(images, "<i4").tolist():
                charges[image] += each
        return dict(charges)

    def keep_answers(self, answers: Iterable[StoredAnswer]) -> None:
        """Every answer is kept, but an image's first is the one that is found."""
        answers, first = list(answers), self.last_answer + 1
        with self.transaction():
            self._db.executemany("INSERT INTO answers VALUES (NULL, ?, ?, ?)", answers)
            self.last_answer += len(answers)
            for number, answer in zip(count(first), answers):
                self._recent.setdefault(answer[0], number)
            if self.last_answer - self._indexed >= MOST_RECENT:
                self._db.executemany("INSERT OR IGNORE INTO lookup VALUES (?, ?)", sorted(self._recent.items()))
                self.note("journal", {"indexed": self.last_answer})
                self._load_recent()

    def find_answers(self, digests: Sequence[bytes], up_to: float = float("inf")) -> Iterator[StoredAnswer]:
        """`up_to` is an earlier `last_answer`, to leave out what was kept since."""
        numbers = [number for number in self._numbers(digests).values() if number <= up_to]
        return self._select("SELECT digest, label, scores FROM answers WHERE number", numbers)

    def amend_answer(self, answer: StoredAnswer) -> None:
        digest, label, scores = answer
        for number in self._numbers([digest]).values():
            self._db.execute("UPDATE answers SET label = ?, scores = ? WHERE number = ?", (label, scores, number))

    def keep_success(self, success: Success, pixels: bytes, *, confirmed: bool = True) -> None:
        """An image has at most one confirmed success, and one that waits to be."""
        self._keep_trusted(success.image)
        row = (*success, confirmed, pixels)
        self._db.execute("INSERT OR REPLACE INTO successes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def drop_success(self, image: int, *, confirmed: bool) -> None:
        self._keep_trusted(image)
        self._db.execute("DELETE FROM successes WHERE image = ? AND confirmed = ?", (image, confirmed))

    def successes(self, *, confirmed: bool = True) -> dict[int, Success]:
        rows = self._db.execute(f"SELECT {', '.join(Success._fields)} FROM successes WHERE confirmed = ?", (confirmed,))
        return {row[0]: Success(*row) for row in rows}

    def example(self, image: int, *, confirmed: bool = True) -> bytes:
        rows = self._db.execute("SELECT pixels FROM successes WHERE image = ? AND confirmed = ?", (image, confirmed))
        return bytes(rows.fetchone()[0])

    def note(self, section: str, values: dict[str, Any]) -> None:
        """Keep JSON values by key. A key that is noted again keeps its place and takes the new value."""
        with self.transaction():
            self._db.executemany(
                "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (section, key) DO UPDATE SET value = excluded.value",
                [(section, key, json.dumps(value)) for key, value in values.items()],
            )

    def notes(self, section: str) -> dict[str, Any]:
        rows = self._db.execute("SELECT key, value FROM notes WHERE section = ? ORDER BY rowid", (section,))
        return {key: json.loads(value) for key, value in rows}

    def sections(self, prefix: str) -> dict[str, dict[str, Any]]:
        """The notes of every section that starts with `prefix`, by the rest of its name."""
        names = [name for (name,) in self._db.execute("SELECT section FROM notes GROUP BY 1 ORDER BY min(rowid)")]
        return {name.removeprefix(prefix): self.notes(name) for name in names if name.startswith(prefix)}

    def answers_with(self, label: int) -> int:
        return int(self._db.execute("SELECT count(*) FROM answers WHERE label = ?", (label,)).fetchone()[0])

    @property
    def trusted_answers(self) -> int | None:
        """How many answers there were at the last `trust`, if there has been one."""
        return self.notes("journal").get("trusted", {}).get("answers")  # type: ignore[no-any-return]

    def untrusted_images(self) -> set[int]:
        """The images whose success has changed since the last `trust`."""
        return {image for (image,) in self._db.execute("SELECT image FROM changed_images")}

    def trust(self) -> None:
        """Make the present state the one that `discard` returns to."""
        with self.transaction():
            for table in ("changed_images", "trusted_successes", "trusted_notes"):
                self._db.execute(f"DELETE FROM {table}")
            self._db.execute(f"INSERT INTO trusted_notes SELECT * FROM notes WHERE {_DISCARDABLE} ORDER BY rowid")
            charges = self._db.execute("SELECT coalesce(max(rowid), 0) FROM charges").fetchone()[0]
            self.note(
                "journal", {"trusted": {"answers": self.last_answer, "charges": charges, "stages": self.stages()}}
            )

    def discard(self, own_stages: Collection[str]) -> None:
        """Forget what was learnt since the last `trust`. Its queries stay charged, under DISCARDED or `own_stages`."""
        trusted, run = self.notes("journal")["trusted"], self._db.execute
        with self.transaction():
            for table in ("answers", "lookup"):
                run(f"DELETE FROM {table} WHERE number > :answers", trusted)
            run("DELETE FROM charges WHERE rowid > :charges", trusted)
            run("DELETE FROM successes WHERE image IN changed_images")
            run("INSERT INTO successes SELECT * FROM trusted_successes")
            run(f"DELETE FROM notes WHERE {_DISCARDABLE}")
            run("INSERT INTO notes SELECT * FROM trusted_notes ORDER BY rowid")
            self.note("journal", {"indexed": min(self._indexed, trusted["answers"])})
            for stage, now in self.stages().items():
                then = StageCount(*trusted["stages"].get(stage, (0, 0, 0)))
                if stage not in own_stages and now != then:
                    reserved, answered = now.reserved - then.reserved, now.answered - then.answered
                    self.count(stage, reserved=-reserved, answered=-answered)
                    self.count(DISCARDED, reserved=reserved, answered=answered)
            self._load_recent()
            self.trust()
        self.recover()

    def _keep_trusted(self, image: int) -> None:
        if self._db.execute("INSERT OR IGNORE INTO changed_images VALUES (?)", (image,)).rowcount:
            self._db.execute("INSERT INTO trusted_successes SELECT * FROM successes WHERE image = ?", (image,))

    def _refuse_if_damaged(self) -> None:
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'stages'").fetchone():
            raise DamagedJournal("it holds no ledger")
        if self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise DamagedJournal("some of its pages are corrupt")

    def _load_recent(self) -> None:
        self._indexed: int = self.notes("journal").get("indexed", 0)
        self.last_answer: int = self._db.execute("SELECT coalesce(max(number), 0) FROM answers").fetchone()[0]
        self._recent: dict[bytes, int] = dict(
            self._db.execute("SELECT digest, number FROM answers WHERE number > ? ORDER BY 2 DESC", (self._indexed,))
        )

    def _numbers(self, digests: Sequence[bytes]) -> dict[bytes, int]:
        numbers = {digest: self._recent[digest] for digest in self._recent.keys() & digests}
        if self._indexed:
            numbers.update(self._select("SELECT * FROM lookup WHERE digest", digests))
        return numbers

    def _select(self, query: str, keys: Sequence[Any]) -> Iterator[Any]:
        for start in range(0, len(keys), _LOOKUP_CHUNK):
            chunk = keys[start : start + _LOOKUP_CHUNK]
            yield from self._db.execute(f"{query} IN ({','.join('?' * len(chunk))})", chunk).fetchall()
