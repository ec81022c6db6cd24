"""Named bundles of arrays on disk, for checkpoints and for what an attack learnt."""

import json
import os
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
    """Each bundle is one safetensors file, with JSON facts in its header."""

    folder: Path

    def save(self, name: str, arrays: Mapping[str, NDArray[Any]], facts: Mapping[str, Any] | None = None) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        write_atomically(self._path(name), safetensors.numpy.save(contiguous, {"facts": json.dumps(facts or {})}))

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

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"
