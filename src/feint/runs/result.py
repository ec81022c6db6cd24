"""A run's result, as an object."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feint.errors import InputError
from feint.runs.folder import FORMAT, RunFolder


@dataclass
class Result:
    """`data` is `result.json`, and `path` the run folder."""

    path: Path
    data: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        try:
            data = json.loads(RunFolder(Path(path)).result.read_bytes())
            version = data["format"]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not a feint run with a result") from None
        if version != FORMAT:
            raise InputError(f"{path} has format {version}, from a newer feint; upgrade to open it")
        return cls(Path(path), data)

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.data["summary"])

    @property
    def queries(self) -> dict[str, Any]:
        return dict(self.data["queries"])

    @property
    def images(self) -> list[dict[str, Any]]:
        return list(self.data["images"])

    @property
    def complete(self) -> bool:
        return bool(self.data["complete"])

    @property
    def success_rate(self) -> float | None:
        return self.summary["success_rate"]  # type: ignore[no-any-return]

    @property
    def robust_accuracy(self) -> float | None:
        return self.summary["robust_accuracy"]  # type: ignore[no-any-return]
