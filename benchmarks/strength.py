"""Measure feint's attacks beside other libraries' on the same images, and print the tables.

A cell is one attack on one case. Finished cells are kept, so a long comparison can be run a part at a time.
"""

import argparse
import json
import sys
import time
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from peers import PEERS
from peers_meter import measure_peer
from strength_cases import CASES, Case, Trial, load_trial
from strength_report import Cell, plot, tables

import feint
from feint.attacks import ATTACKS, attack_class
from feint.attacks.auto import Auto
from feint.store import write_atomically
from feint.threat import Floats

HERE = Path(__file__).parent
COMPARED = ["auto", "white-box", "rays", "cgba", "square", "sparse-rs", *PEERS]
ABLATIONS = {f"auto-no-{stage}": {stage: False} for stage in (*Auto.offered, "focus")}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="holds SET/test.parquet and SET/pool.parquet; without it, nothing is measured")
    add("--models", type=Path, help="holds the cases' ONNX files")
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES))
    names = [*ATTACKS, "white-box", *ABLATIONS, *PEERS]
    add("--attacks", nargs="+", choices=names, default=COMPARED, metavar="ATTACK", help=", ".join(names))
    add("--images", type=int, help="default: each case's own")
    add("--budget", type=int, help="the mean number of queries for each image; default: each case's own")
    add("--seed", type=int, default=13, help="the default is that of the kept cells")
    add("--again", action="store_true", help="measure cells again even if they are kept")
    add("--results", type=Path, default=HERE / "results" / "strength.json")
    add("--plot", type=Path, default=HERE.parent / "build" / "strength.png")
    options = parser.parse_args()
    if (options.data is None) != (options.models is None):
        parser.error("--data and --models go together")
    if any(count is not None and count < 1 for count in (options.images, options.budget)):
        parser.error("--images and --budget are at least 1")
    return options


def suits(attack: str, case: Case) -> bool:
    if attack in PEERS:
        return case.norm in PEERS[attack].norms and case.access == PEERS[attack].access
    needs = attack_class("auto" if attack in (*ABLATIONS, "white-box") else attack).needs
    return case.norm in needs.norms and not needs.surrogates and (case.access == "scores" or not needs.scores)


def source_of(attack: str) -> str:
    package = PEERS[attack].package if attack in PEERS else "feint"
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        raise SystemExit(f"{attack} needs {package}; `make .venv/peers` installs the peers") from None


def measure_feint(attack: str, trial: Trial, budget: int, seed: int) -> tuple[list[int], list[int]]:
    """The queries, clean ones too, and the seconds by each success. The white-box reference has the model's file."""
    case, white_box = trial.case, attack == "white-box"
    name = "auto" if attack in (*ABLATIONS, "white-box") else attack
    withheld = {"exclude": case.withheld} if case.withheld and name in ("auto", "guided") else {}
    started, times = time.process_time(), []

    def timed(batch: Floats) -> Floats:
        logits = trial.model(batch)
        times.extend([round(time.process_time() - started)] * len(batch))
        return logits

    result = feint.audit(
        trial.file if white_box else timed,
        trial.images.transpose(0, 2, 3, 1),
        trial.labels,
        attack=name,
        settings=ABLATIONS.get(attack, {}) | withheld,
        norm=case.norm,
        eps=case.eps,
        target="next" if case.targeted else None,
        access=case.access,
        classes=trial.classes,
        pool=trial.pool,
        budget=len(trial.images) if white_box else budget,
        seed=seed,
        report_images=False,
        progress=False,
    )
    if white_box:
        return [0] * result.data["white_box"]["broken"], []
    breaks = sorted(row["total_at_break"] for row in result.broken)
    return breaks, [times[total - 1] for total in breaks]


def read_cells(path: Path) -> dict[tuple, Cell]:
    cells = [Cell(**fields) for fields in json.loads(path.read_bytes())] if path.exists() else []
    return {cell.key: cell for cell in cells}


def keep_cell(path: Path, cell: Cell) -> None:
    cells = read_cells(path) | {cell.key: cell}
    lines = ",\n".join(json.dumps(asdict(cells[key])) for key in sorted(cells))
    write_atomically(path, f"[\n{lines}\n]\n".encode())


def measure(options: argparse.Namespace) -> None:
    trial_of = cache(lambda name, images: load_trial(CASES[name], options.data, options.models, images))
    for name in options.cases:
        images, budget = options.images or CASES[name].images, options.budget or CASES[name].budget
        for attack in options.attacks:
            key = (name, images, budget, options.seed, attack)
            if not suits(attack, CASES[name]) or (key in read_cells(options.results) and not options.again):
                continue
            source, trial, started = source_of(attack), trial_of(name, images), time.process_time()
            if attack in PEERS:
                breaks, times = measure_peer(PEERS[attack], trial, images * budget, options.seed), []
            else:
                breaks, times = measure_feint(attack, trial, images * budget, options.seed)
            seconds = round(time.process_time() - started)
            keep_cell(options.results, Cell(*key, source, breaks, seconds, times))
            print(f"{name}: {attack} broke {len(breaks)} of {images} in {seconds} s", file=sys.stderr)


def main() -> None:
    options = parse_options()
    if options.data:
        measure(options)
    if cells := list(read_cells(options.results).values()):
        print(tables(cells))
        plot(cells, options.plot)


if __name__ == "__main__":
    main()
