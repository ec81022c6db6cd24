"""Runs experiments, several at once if asked, and keeps each result."""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from experiments import ddsg_paper, linear_paper
from experiments.experiment import measure
from experiments.page import RESULTS
from experiments.targets import open_target
from feint.store import write_atomically

EXPERIMENTS = [*ddsg_paper.EXPERIMENTS, *linear_paper.EXPERIMENTS]


def run(name: str, options: argparse.Namespace) -> None:
    experiment = next(each for each in EXPERIMENTS if each.name == name)
    scale, work, models = options.scale, options.work / options.scale, options.models or options.data.parent / "models"
    results, targets = (work / "results", work) if scale == "smoke" else (RESULTS / scale, options.work)
    kept, folder = results / f"{name}.json", work / "runs" / name
    if options.again:
        shutil.rmtree(folder, ignore_errors=True)
    elif kept.exists():
        return
    target = open_target(experiment.target, options.data, models, scale, targets / "targets")
    record = measure(experiment, target, scale, folder, kept.with_suffix(".png"))
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    write_atomically(kept, f"{{\n{lines}\n}}\n".encode())
    broken = f"{record['broken']} of {record['attacked']} broken"
    print(f"{name}: {broken}, {record['queries']:,} queries, {record['seconds']} s", flush=True)


def run_all(names: list[str], options: argparse.Namespace) -> None:
    if options.jobs == 1:
        for name in names:
            run(name, options)
        return
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as workers:
        for started in [workers.submit(run, name, options) for name in names]:
            started.result()
