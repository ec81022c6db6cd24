"""Measure how often the gate's passes stand when the audit gets ten times the budget, and print the tables.

Models are behind callables, so there is no white-box reference. One run for each case is extended through all the
budgets. Its rows are kept, and the tables always come from the present gate.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from strength_cases import Case, load_trial

import feint
from feint.runs.gate import HORIZON, gate_record, thoroughness
from feint.store import write_atomically

BUDGETS = (2, 5, 10, 20, 50, 100, 200)
"""Queries for each image."""
THRESHOLDS = [tenths / 10 for tenths in range(1, 10)]
_ROW = ("status", "queries", "queries_to_break")


class Audit(NamedTuple):
    """No case that is `held_out` was looked at when the forecast's constants were chosen."""

    case: Case
    attack: str
    held_out: bool = False
    budgets: tuple[int, ...] = BUDGETS


AUDITS = {
    "mnist-c-rays": Audit(Case("mnist", "mnist_c", "label", "linf", "0.2"), "rays"),
    "mnist-c-square": Audit(Case("mnist", "mnist_c", "scores", "linf", "0.15"), "square"),
    "fgsm-square": Audit(Case("mnist", "mnist_fast_fgsm", "scores", "linf", "0.33"), "square"),
    "verix-rays": Audit(Case("mnist", "mnist_verix_10x2_nhwc", "label", "linf", "10/255"), "rays"),
    "verix-square": Audit(Case("mnist", "mnist_verix_10x2_nhwc", "scores", "linf", "6/255"), "square"),
    "verix-cgba": Audit(Case("mnist", "mnist_verix_10x2_nhwc", "label", "l2", "1"), "cgba"),
    "resnet4b-rays": Audit(Case("cifar10", "cifar10_resnet4b", "label", "linf", "8/255"), "rays"),
    "resnet4b-square": Audit(Case("cifar10", "cifar10_resnet4b", "scores", "linf", "4/255"), "square"),
    "resnet4b-targeted": Audit(Case("cifar10", "cifar10_resnet4b", "scores", "linf", "12/255", True), "square"),
    "fgsm-firm": Audit(Case("mnist", "mnist_fast_fgsm", "scores", "linf", "0.28"), "square"),
    "mnist-c-firm": Audit(Case("mnist", "mnist_c", "label", "linf", "0.08"), "rays"),
    "resnet4b-firm": Audit(Case("cifar10", "cifar10_resnet4b", "scores", "linf", "2/255"), "square"),
    "resnet4b-hopskipjump": Audit(Case("cifar10", "cifar10_resnet4b", "label", "l2", "1"), "hopskipjump"),
    "trades-square": Audit(Case("mnist", "mnist_trades", "scores", "linf", "0.3"), "square"),
    "zoo-rays": Audit(Case("mnist", "mnist-8", "label", "linf", "0.12"), "rays"),
    "zoo-square": Audit(Case("mnist", "mnist-8", "scores", "l2", "2"), "square"),
    "vit-square": Audit(Case("cifar10", "cifar10_vit_pgd", "scores", "linf", "4/255"), "square"),
    "gtsrb-rays": Audit(Case("gtsrb", "gtsrb_cnn", "label", "linf", "8/255"), "rays"),
    "resnet20-rays": Audit(Case("cifar10", "cifar10_resnet20", "label", "linf", "2/255"), "rays"),
    "trades-rays": Audit(Case("mnist", "mnist_trades", "label", "linf", "0.36"), "rays", True),
    "verix-bandits": Audit(Case("mnist", "mnist_verix_10x2_nhwc", "scores", "l2", "0.7"), "bandits", True),
    "vit-pixels": Audit(Case("cifar10", "cifar10_vit_pgd", "scores", "l0", "1"), "sparse-rs", True, (2, 10, 50)),
    "verix-auto": Audit(Case("mnist", "mnist_verix_10x2_nhwc", "label", "linf", "8/255"), "auto", True, (5, 50)),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="holds SET/test.parquet; without it, nothing is measured")
    add("--models", type=Path, help="holds the cases' ONNX files")
    add("--cases", nargs="+", choices=AUDITS, default=list(AUDITS), metavar="CASE", help=", ".join(AUDITS))
    add("--images", type=int, default=60)
    add("--again", action="store_true", help="measure cases again even if they are kept")
    add("--results", type=Path, default=Path(__file__).parent / "results" / "calibration.json")
    options = parser.parse_args()
    if (options.data is None) != (options.models is None):
        parser.error("--data and --models go together")
    return options


def measure(audit: Audit, options: argparse.Namespace) -> dict[str, Any]:
    """What the gate reads of the result at each budget, and at ten times each."""
    case, kept = audit.case, {}
    trial = load_trial(case, options.data, options.models, options.images)
    with tempfile.TemporaryDirectory() as folder:
        for each in sorted({*audit.budgets, *(HORIZON * each for each in audit.budgets)}):
            result = feint.audit(
                trial.model,
                trial.images.transpose(0, 2, 3, 1),
                trial.labels,
                # What `auto` does depends on its budget, so an extended run is not the one that a user would get.
                out=None if audit.attack == "auto" else folder,
                attack=audit.attack,
                norm=case.norm,
                eps=case.eps,
                access=case.access,
                target="next" if case.targeted else None,
                budget=each * options.images,
                offline=True,
                report_images=False,
                progress=False,
            )
            kept[str(each)] = {
                **{key: result.data[key] for key in ("complete", "stopped", "queries")},
                "threat": {key: result.data["threat"][key] for key in ("eps", "bound", "target")},
                "rows": [[row[key] for key in _ROW] for row in result.images],
            }
    return kept


def as_result(kept: dict[str, Any]) -> feint.Result:
    rows = [dict(zip(_ROW, row, strict=True)) for row in kept["rows"]]
    summary = Counter(row["status"] for row in rows)
    summary.update(images=len(rows), attacked=len(rows), robust_accuracy=summary["held"] / len(rows))
    data = kept | {"images": rows, "model": {}, "data": {"labelled": True}}
    counts = dict.fromkeys(("skipped", "untried", "error"), 0)
    return feint.Result(Path(), data | {"summary": counts | summary})


def tally(runs: dict[str, Any], each: int) -> Counter[str]:
    """The gate's outcomes at one budget, over all thresholds, against the audit with ten times as much."""
    short, long = as_result(runs[str(each)]), as_result(runs[str(HORIZON * each)])
    counts: Counter[str] = Counter()
    if forecast := thoroughness(short).forecast:
        counts.update(forecasts=1, within=int(forecast[0] <= long.robust_accuracy <= forecast[1]))
    for threshold in THRESHOLDS:
        gate, holds = gate_record(short, threshold), long.robust_accuracy >= threshold
        plain = short.complete and short.robust_accuracy >= threshold
        counts.update(passes=int(gate["passed"]), overturned=int(gate["passed"] and not holds))
        counts.update(plain_passes=int(plain), plain_overturned=int(plain and not holds))
        counts.update(holds=int(holds), doubted=int(holds and gate["outcome"] == "inconclusive"))
        if gate["settling_budget"] and (named := _run_with(runs, gate["settling_budget"])):
            counts.update(named=1, settled=int(gate_record(named, threshold)["outcome"] != "inconclusive"))
    return counts


def _run_with(runs: dict[str, Any], budget: int) -> feint.Result | None:
    return next((as_result(run) for run in runs.values() if run["queries"]["budget"] == budget), None)


def table(kept: dict[str, Any]) -> Iterator[str]:
    cells = [(name, each, tally(runs, each)) for name, runs in kept.items() for each in AUDITS[name].budgets]
    groups = {
        "All": lambda name, each: True,
        "Cases used in tuning": lambda name, each: not AUDITS[name].held_out,
        "Cases held out": lambda name, each: AUDITS[name].held_out,
        "`auto`": lambda name, each: AUDITS[name].attack == "auto",
        "2 to 20 queries an image": lambda name, each: each <= 20,
        **{f"{budget} queries an image": lambda name, each, budget=budget: each == budget for budget in BUDGETS[4:]},
    }
    columns = {
        "Passes overturned": ("overturned", "passes"),
        "The same, by the figure alone": ("plain_overturned", "plain_passes"),
        "Holds, but inconclusive": ("doubted", "holds"),
        "Figure within the forecast": ("within", "forecasts"),
        "Settled by the named budget": ("settled", "named"),
    }
    yield f"| | {' | '.join(columns)} |"
    yield f"|{' --- |' * (1 + len(columns))}"
    for group, belongs in groups.items():
        total = sum((counts for name, each, counts in cells if belongs(name, each)), Counter())
        yield f"| {group} | {' | '.join(f'{total[hits]} of {total[trials]}' for hits, trials in columns.values())} |"


def main() -> None:
    options = parse_options()
    kept = json.loads(options.results.read_text()) if options.results.exists() else {}
    for name in options.cases if options.data else ():
        if options.again or name not in kept:
            kept[name] = measure(AUDITS[name], options)
            write_atomically(options.results, json.dumps(kept, separators=(",", ":")).encode())
    print("\n".join(table({name: kept[name] for name in options.cases if name in kept})))


if __name__ == "__main__":
    main()
