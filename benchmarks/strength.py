"""Measure feint's attacks beside other libraries' on the same images, and print the tables.

A cell is one attack on one case. Finished cells are kept, so a long comparison can be run a part at a time.
"""

import argparse
import json
import sys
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
from feint.store import write_atomically

HERE = Path(__file__).parent
COMPARED = ["auto", "rays", "hopskipjump", "cgba", "boundary", "square", *PEERS]
ABLATIONS = {f"auto-no-{stage}": {stage: False} for stage in ("patterns", "pilot", "reuse", "learn", "focus")}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="holds SET/test.parquet and SET/pool.parquet; without it, nothing is measured")
    add("--models", type=Path, help="holds the cases' ONNX files")
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES))
    names = [*ATTACKS, *ABLATIONS, *PEERS]
    add("--attacks", nargs="+", choices=names, default=COMPARED, metavar="ATTACK", help=", ".join(names))
    add("--images", type=int, default=40)
    add("--budget", type=int, default=1000, help="the mean number of queries for each image")
    add("--seed", type=int, default=0)
    add("--again", action="store_true", help="measure cells again even if they are kept")
    add("--results", type=Path, default=HERE / "results" / "strength.json")
    add("--plot", type=Path, default=HERE.parent / "docs" / "strength.png")
    options = parser.parse_args()
    if (options.data is None) != (options.models is None):
        parser.error("--data and --models go together")
    if min(options.images, options.budget) < 1:
        parser.error("--images and --budget are at least 1")
    return options


def suits(attack: str, case: Case) -> bool:
    if attack in PEERS:
        return case.norm in PEERS[attack].norms and case.access == PEERS[attack].access
    needs = attack_class("auto" if attack in ABLATIONS else attack).needs
    return case.norm in needs.norms and not needs.surrogates and (case.access == "scores" or not needs.scores)


def source_of(attack: str) -> str:
    package = PEERS[attack].package if attack in PEERS else "feint"
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        raise SystemExit(f"{attack} needs {package}; docs/searches.md says how to install the peers") from None


def measure_feint(attack: str, trial: Trial, budget: int, seed: int) -> list[int]:
    """Every query counts but the clean check, which the peers are not charged for either."""
    case, clean = trial.case, len(trial.images)
    result = feint.audit(
        trial.model,
        trial.images.transpose(0, 2, 3, 1),
        trial.labels,
        attack="auto" if attack in ABLATIONS else attack,
        settings=ABLATIONS.get(attack),
        norm=case.norm,
        eps=case.eps,
        target="next" if case.targeted else None,
        access=case.access,
        classes=trial.classes,
        pool=trial.pool,
        budget=clean + budget,
        seed=seed,
        report_images=False,
        progress=False,
    )
    return sorted(row["total_at_break"] - clean for row in result.images if row["status"] == "broken")


def read_cells(path: Path) -> dict[tuple, Cell]:
    cells = [Cell(**fields) for fields in json.loads(path.read_bytes())] if path.exists() else []
    return {cell.key: cell for cell in cells}


def keep_cell(path: Path, cell: Cell) -> None:
    cells = read_cells(path) | {cell.key: cell}
    lines = ",\n".join(json.dumps(asdict(cells[key])) for key in sorted(cells))
    write_atomically(path, f"[\n{lines}\n]\n".encode())


def measure(options: argparse.Namespace) -> None:
    trial_of = cache(lambda name: load_trial(CASES[name], options.data, options.models, options.images))
    total = options.images * options.budget
    for name in options.cases:
        for attack in options.attacks:
            key = (name, options.images, options.budget, options.seed, attack)
            if not suits(attack, CASES[name]) or (key in read_cells(options.results) and not options.again):
                continue
            print(f"{name}: {attack}", file=sys.stderr)
            source = source_of(attack)
            if attack in PEERS:
                breaks = measure_peer(PEERS[attack], trial_of(name), total, options.seed)
            else:
                breaks = measure_feint(attack, trial_of(name), total, options.seed)
            keep_cell(options.results, Cell(*key, source, breaks))


def main() -> None:
    options = parse_options()
    if options.data:
        measure(options)
    if cells := list(read_cells(options.results).values()):
        print(tables(cells))
        plot(cells, options.plot)


if __name__ == "__main__":
    main()
