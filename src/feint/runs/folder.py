"""Where a run's files live, and who may write there."""

import errno
import json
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

from feint.errors import FeintError, InputError
from feint.store import Store, write_atomically

FORMAT = 1
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class DiskError(FeintError):
    """The run could not be written. It can be resumed."""

    exit_status = 3


def _is_disk_fault(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _DISK_FAULTS


def picture_name(image_id: str) -> str:
    """`ID.png` as a relative path that cannot leave its folder. Different ids never share one."""
    parts = image_id.split("/")
    if any(part in ("", ".", "..") for part in parts):
        return f"%2F{quote(image_id, safe='')}.png"
    return re.sub(r"[%\\:\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", image_id) + ".png"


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
        except (OSError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise InputError(f"{self.journal} is damaged ({error}); choose another --out") from error
            if _is_disk_fault(error) or code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                raise DiskError(
                    f"cannot write to {self.path}: {error}; free some space, and the same command carries on"
                ) from error
            raise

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
        self._write_identity(self._read_identity()["identity"], refused=True)

    def _refuse_if_foreign(self) -> None:
        if self.path.exists() and not self._identity.exists():
            ours = {"run.lock", "run.json.partial", ".DS_Store"}
            if not self.path.is_dir() or any(entry.name not in ours for entry in self.path.iterdir()):
                raise InputError(f"{self.path} exists and is not a feint run; choose another --out")
        elif self.path.exists():
            self._read_identity()

    def _adopt(self, identity: dict[str, Any]) -> None:
        if self._identity.exists():
            saved = self._read_identity()
            changed = [part for part, value in identity.items() if saved["identity"].get(part) != value]
            if changed and not saved["refused"]:
                raise InputError(f"{self.path} holds a run with a different {', '.join(changed)}; choose another --out")
            if saved["refused"]:
                # Even with the same options: the fix may have been inside the model's code.
                for file in self.path.glob(f"{self.journal.name}*"):
                    file.unlink()
                shutil.rmtree(self.store.folder, ignore_errors=True)
        self._write_identity(identity, refused=False)

    def _read_identity(self) -> dict[str, Any]:
        try:
            saved: dict[str, Any] = json.loads(self._identity.read_bytes())
            version, _, _ = saved["format"], saved["identity"], saved["refused"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} exists and is not a feint run; choose another --out") from None
        if version != FORMAT:
            raise InputError(f"{self.path} has format {version}, from a newer feint; upgrade to open it")
        return saved

    def _write_identity(self, identity: dict[str, Any], *, refused: bool) -> None:
        content = {"format": FORMAT, "identity": identity, "refused": refused}
        write_atomically(self._identity, json.dumps(content, indent=1).encode())
