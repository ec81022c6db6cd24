"""Run the papers' experiments, and write docs/papers.md from the results.

Finished experiments are kept, so a stopped run carries on. Without --data, only the page is written.
"""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path

from experiments.page import write_page
from experiments.runner import EXPERIMENTS, run_all
from experiments.scales import SCALES
from feint import FeintError


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="NAME", help="experiments or patterns such as 'mnist-c-*'")
    add("--data", type=Path, help="holds a folder for each data set")
    add("--models", type=Path, help="holds NAME.onnx for targets that need no training; default DATA/../models")
    add("--scale", choices=SCALES, default="smoke")
    add("--work", type=Path, default=Path("build/papers"), help="for trained targets, run folders and smoke results")
    add("--jobs", type=int, default=1, help="experiments to run at once; one alone leaves a GPU mostly idle")
    add("--again", action="store_true", help="measure again even if a result is kept")
    add("--list", action="store_true", help="print the experiments' names")
    options = parser.parse_args()
    for pattern in options.names:
        if not any(fnmatch(experiment.name, pattern) for experiment in EXPERIMENTS):
            parser.error(f"no experiment matches {pattern!r}; see --list")
    return options


def main() -> None:
    options = parse_options()
    matches = (each.name for pattern in options.names for each in EXPERIMENTS if fnmatch(each.name, pattern))
    chosen = list(dict.fromkeys(matches))
    if options.list:
        print("\n".join(chosen))
        return
    try:
        if options.data:
            run_all(chosen, options)
    except FeintError as error:
        print(f"experiments: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        if not options.data or options.scale != "smoke":
            write_page()


if __name__ == "__main__":
    main()
