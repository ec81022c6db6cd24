"""Where a run's files live, and who may write there."""

import errno
import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock
import xxhash

from feint.attacks.registry import upgraded_settings
from feint.errors import FeintError, InputError
from feint.oracle.journal import DamagedJournal, Journal
from feint.store import Store, write_atomically

FORMAT = 1
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_LONGEST_NAME, _LONGEST_PATH = 255, 1024
"""In bytes. The first is the usual file systems' limit, and the second leaves room for the run's own path."""
_ADDED_LATER = ("surrogates' weights",)
"""Parts of a run's identity that earlier releases did not record."""


class DiskError(FeintError):
    """The run could not be written. It can be resumed."""

    exit_status = 3


def _is_disk_fault(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _DISK_FAULTS


def picture_name(image_id: str) -> str:
    """`ID.png` as a relative path that cannot leave its folder. Different ids never share one."""
    parts = image_id.split("/")
    if any(part in ("", ".", "..") for part in parts):
        name = f"%2F{quote(os.fsencode(image_id), safe='')}.png"
    else:
        name = re.sub(r"[%\\:\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", image_id) + ".png"
    written = os.fsencode(name)
    if len(written) <= _LONGEST_PATH and max(map(len, written.split(b"/"))) <= _LONGEST_NAME:
        return name
    # No other name has "%~", since a "%" is always escaped.
    return f"{name.rpartition('/')[2][:40]}%~{xxhash.xxh3_128_hexdigest(written)}.png"


def refuse_out_inside(out: str | Path | None, *sources: Any) -> None:
    """The next command would read the pictures that this one wrote as more images."""
    for source in sources:
        if out is not None and isinstance(source, str | os.PathLike):
            written = os.fspath(source)
            for folder in map(Path, filter(None, (written, written.rpartition(":")[0]))):  # FOLDER:SPLIT
                inside = Path(os.path.realpath(out)).is_relative_to(os.path.realpath(folder.expanduser()))
                if inside and folder.expanduser().is_dir():
                    raise InputError(f"--out {out} is inside the image folder {folder}; choose a folder outside it")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def store(self) -> Store:
        return Store(self.path / "learnt")

    @property
    def _identity(self) -> Path:
        return self.path / "run.json"

    @contextmanager
    def claim(self, identity: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for one audit. It must be new, empty, or a run with the same `identity`."""
        try:
            with self._locked():
                self._adopt(json.loads(json.dumps(identity)))
                yield
        except (OSError, sqlite3.Error, DamagedJournal) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if isinstance(error, DamagedJournal) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise InputError(
                    f"{self.journal} is damaged ({error}), so the run cannot be resumed; restore the folder, or choose"
                    " another --out"
                ) from error
            full = code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if full or _is_disk_fault(error) or code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                remedy = "free some space" if full else "check the disk and its free space"
                raise DiskError(
                    f"cannot write to {self.path}: {error}; {remedy}, and the same command carries on"
                ) from error
            raise

    def open_journal(self) -> Journal:
        """Within `claim`. A run that has lost its ledger would spend its budget again, so it is refused."""
        saved = self._read_identity()
        journal = Journal(self.journal, existing=saved.get("started", True))
        try:
            if sum(count.reserved for count in journal.stages().values()) < self._reported_total():
                raise DamagedJournal("it is older than the result")
            self._write_identity(saved | {"started": True})
        except BaseException:
            journal.close()
            raise
        return journal

    def _reported_total(self) -> int:
        try:
            return int(json.loads(self.result.read_bytes())["queries"]["total"])
        except OSError, ValueError, LookupError, TypeError:
            return 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._refuse_if_foreign()
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / "run.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another audit is running in {self.path}") from None
        except OSError as error:
            if _is_disk_fault(error):
                raise
            raise InputError(f"cannot use {self.path} as --out: {error.strerror}") from error
        with held:
            yield

    def mark_refused(self) -> None:
        """Let the next command replace this run, which stopped before any attack."""
        self._write_identity(self._read_identity() | {"refused": True})

    def _refuse_if_foreign(self) -> None:
        if self.path.exists() and not self._identity.exists():
            ours = {"run.lock", "run.json.partial", ".DS_Store"}
            if not self.path.is_dir() or any(entry.name not in ours for entry in self.path.iterdir()):
                raise InputError(f"{self.path} exists and is not a feint run; choose another --out")
        elif self.path.exists():
            self._read_identity()

    def _adopt(self, identity: dict[str, Any]) -> None:
        saved = self._read_identity() if self._identity.exists() else None
        if saved and not saved["refused"]:
            known = {part: identity[part] for part in _ADDED_LATER if part in identity} | saved["identity"]
            name, settings = known["attack"]
            known["attack"] = [name, upgraded_settings(name, settings)]
            if changed := [part for part, value in identity.items() if known.get(part) != value]:
                raise InputError(f"{self.path} holds a run with a different {', '.join(changed)}; choose another --out")
            self._write_identity(saved | {"identity": identity})
            return
        # A refused run is replaced even with the same options: the fix may have been inside the model's code.
        for file in self.path.glob(f"{self.journal.name}*"):
            file.unlink()
        shutil.rmtree(self.store.folder, ignore_errors=True)
        self._write_identity({"format": FORMAT, "identity": identity, "refused": False, "started": False})

    def _read_identity(self) -> dict[str, Any]:
        try:
            saved: dict[str, Any] = json.loads(self._identity.read_bytes())
            version, _, _ = saved["format"], saved["identity"], saved["refused"]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self.path} exists and is not a feint run; choose another --out") from None
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version}, from a newer feint; upgrade to open it")
        return saved

    def _write_identity(self, content: dict[str, Any]) -> None:
        write_atomically(self._identity, json.dumps(content, indent=1).encode())
