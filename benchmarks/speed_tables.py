"""What the parts of the speed benchmark share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strength_cases import CASES, Trial, load_trial

import feint

Row = dict[str, str]


@dataclass(frozen=True)
class Sources:
    data: Path
    models: Path

    def trial(self, case: str, images: int) -> Trial:
        return load_trial(CASES[case], self.data, self.models, images)


def audit(model: Any, trial: Trial, **options: Any) -> feint.Result:
    case = trial.case
    threat = {"norm": case.norm, "eps": case.eps, "access": case.access, "target": "next" if case.targeted else None}
    images = trial.images.transpose(0, 2, 3, 1)
    return feint.audit(model, images, trial.labels, progress=False, white_box=False, **threat | options)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def best_time(work: Callable[[], Any], repeats: int = 3) -> float:
    return min(timed(work)[0] for _ in range(repeats))


def markdown(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
