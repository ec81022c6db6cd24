"""What the benchmarks of speed and of hardening share."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strength_cases import CASES, Trial, load_trial

import feint
from feint.images.stacking import usable_cores
from feint.store import write_atomically

Row = dict[str, str]


@dataclass(frozen=True)
class Sources:
    data: Path
    models: Path

    def trial(self, case: str, images: int) -> Trial:
        return load_trial(CASES[case], self.data, self.models, images)


Part = Callable[[Sources], Iterable[Row]]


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


def keep_and_print(about: str, parts: dict[str, Part], results: str, on_request: tuple[str, ...] = ()) -> None:
    """The command line of a benchmark that is made of parts. Each part's latest table is kept."""
    parser = argparse.ArgumentParser(description=about)
    usual = [name for name in parts if name not in on_request]
    add = parser.add_argument
    add("--data", type=Path, help="holds SET/test.parquet and SET/pool.parquet; without it, nothing is measured")
    add("--models", type=Path, help="holds the ONNX files that the parts name")
    add("--parts", nargs="+", choices=parts, default=usual, metavar="PART", help=", ".join(parts))
    add("--results", type=Path, default=Path(__file__).parent / "results" / results)
    options = parser.parse_args()
    if (options.data is None) != (options.models is None):
        parser.error("--data and --models go together")

    def kept() -> dict:
        return json.loads(options.results.read_bytes()) if options.results.exists() else {}

    for name in options.parts if options.data else ():
        print(name, file=sys.stderr)
        cores = int(os.environ.get("OMP_NUM_THREADS", usable_cores()))
        table = {"cores": cores, "rows": list(parts[name](Sources(options.data, options.models)))}
        write_atomically(options.results, json.dumps(kept() | {name: table}, indent=1, ensure_ascii=False).encode())
    for name, table in kept().items():
        if name in options.parts:
            print(f"{name}, on {table['cores']} core(s):\n\n{markdown(table['rows'])}\n")
