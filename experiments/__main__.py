"""Run the papers' experiments, and write docs/papers.md from the results.

Finished experiments are kept, so a stopped run carries on. Without --data, only the page is written.
"""

import argparse
import json
import shutil
import sys
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from experiments import ddsg_paper, linear_paper
from experiments.experiment import Experiment, measure
from experiments.page import RESULTS, write_page
from experiments.scales import SCALES
from experiments.targets import open_target
from feint import FeintError
from feint.store import write_atomically

EXPERIMENTS = [*ddsg_paper.EXPERIMENTS, *linear_paper.EXPERIMENTS]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="NAME", help="experiments or patterns such as 'mnist-c-*'")
    add("--data", type=Path, help="holds a folder for each data set")
    add("--models", type=Path, help="holds NAME.onnx for targets that need no training; default DATA/../models")
    add("--scale", choices=SCALES, default="smoke")
    add("--work", type=Path, default=Path("build/papers"), help="for trained targets, run folders and smoke results")
    add("--again", action="store_true", help="measure again even if a result is kept")
    add("--list", action="store_true", help="print the experiments' names")
    options = parser.parse_args()
    for pattern in options.names:
        if not any(fnmatch(experiment.name, pattern) for experiment in EXPERIMENTS):
            parser.error(f"no experiment matches {pattern!r}; see --list")
    return options


def run(chosen: list[Experiment], options: argparse.Namespace) -> None:
    scale, work, models = options.scale, options.work / options.scale, options.models or options.data.parent / "models"
    results = work / "results" if scale == "smoke" else RESULTS / scale
    target_of = cache(lambda name: open_target(name, options.data, models, scale, work / "targets"))
    for experiment in chosen:
        kept, folder = results / f"{experiment.name}.json", work / "runs" / experiment.name
        if options.again:
            shutil.rmtree(folder, ignore_errors=True)
        elif kept.exists():
            continue
        record = measure(experiment, target_of(experiment.target), scale, folder, kept.with_suffix(".png"))
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
        write_atomically(kept, f"{{\n{lines}\n}}\n".encode())
        broken = f"{record['broken']} of {record['attacked']} broken"
        print(f"{experiment.name}: {broken}, {record['queries']:,} queries, {record['seconds']} s", flush=True)


def main() -> None:
    options = parse_options()
    chosen = [each for each in EXPERIMENTS if any(fnmatch(each.name, pattern) for pattern in options.names)]
    if options.list:
        print("\n".join(experiment.name for experiment in chosen))
        return
    try:
        if options.data:
            run(chosen, options)
    except FeintError as error:
        print(f"experiments: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        if not options.data or options.scale != "smoke":
            write_page()


if __name__ == "__main__":
    main()
