"""Named bundles of arrays on disk, for checkpoints and for what an attack learnt."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from feint.errors import InputError

Arrays = dict[str, NDArray[Any]]


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@dataclass(frozen=True)
class Store:
    """Each bundle is one safetensors file, with JSON facts in its header.

    A bundle that is replaced is set aside until the next `trust`, since the model may have stopped working meanwhile.
    """

    folder: Path

    def save(self, name: str, arrays: Mapping[str, NDArray[Any]], facts: Mapping[str, Any] | None = None) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        path = self._path(name)
        if not (earlier := self._set_aside / path.name).exists():
            write_atomically(earlier, path.read_bytes() if path.exists() else b"")
        write_atomically(path, safetensors.numpy.save(contiguous, {"facts": json.dumps(facts or {})}))

    def trust(self) -> None:
        """Make the present bundles the ones that `discard` returns to."""
        shutil.rmtree(self._set_aside, ignore_errors=True)

    def discard(self) -> None:
        """Undo every `save` since the last `trust`."""
        for earlier in list(self._set_aside.glob("*.safetensors")):
            if earlier.stat().st_size:
                earlier.replace(self.folder / earlier.name)
            else:
                (self.folder / earlier.name).unlink(missing_ok=True)
        self.trust()

    def load(self, name: str) -> tuple[Arrays, dict[str, Any]] | None:
        path = self._path(name)
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "numpy") as bundle:
                return {key: bundle.get_tensor(key) for key in list(bundle.keys())}, json.loads(
                    bundle.metadata()["facts"]
                )
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from error

    @property
    def _set_aside(self) -> Path:
        return self.folder / ".trusted"

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"
