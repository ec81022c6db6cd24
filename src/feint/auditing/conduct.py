"""Runs a plan in a claimed folder: the clean check, the attack, the result."""

import math
from contextlib import closing

import numpy as np

from feint.answers import Answers
from feint.arena import Arena
from feint.auditing.conclusion import write_result
from feint.auditing.desk import AuditDesk
from feint.auditing.plan import Plan
from feint.auditing.preflight import Baseline, take_baseline
from feint.auditing.progress import progress_bar
from feint.errors import InputError, ModelError, Stop
from feint.judge import Judge
from feint.oracle import Journal, Oracle, OutputReader
from feint.runs import Result, RunFolder


def conduct(plan: Plan, folder: RunFolder, *, progress: bool) -> Result:
    with closing(Journal(folder.journal)) as journal:
        reader = OutputReader(**journal.notes("output") or {"access": plan.access})
        oracle = Oracle(plan.target, journal, reader, plan.budget)
        if oracle.remaining < 0:
            raise InputError(f"{folder.path} has already spent {oracle.total} queries, more than --budget")
        baseline = _begin(plan, folder, oracle, journal)
        judge = Judge(baseline.threat, plan.images.pixels, baseline.goals, oracle, journal)
        oracle.witness, oracle.deadline = judge.consider, plan.deadline

        try:
            with progress_bar(plan.budget, int(baseline.attacked.sum()), enabled=progress) as bar:
                desk = AuditDesk(oracle, judge, journal, baseline.attacked, plan.images.shape, bar)
                stopped = _attack(plan, _arena(plan, baseline, folder, desk), journal)
        except (ModelError, KeyboardInterrupt) as failure:
            stopped = "model" if isinstance(failure, ModelError) else "interrupt"
            write_result(plan, baseline, folder, journal, judge, stopped)
            raise
        return write_result(plan, baseline, folder, journal, judge, stopped)


def _begin(plan: Plan, folder: RunFolder, oracle: Oracle, journal: Journal) -> Baseline:
    try:
        baseline = take_baseline(plan, oracle)
    except InputError:
        if not journal.notes("progress"):
            folder.mark_refused()
        raise
    except Stop:
        raise InputError("interrupted queries left too little of the budget for the clean check; raise it") from None
    journal.note("progress", {"begun": True})
    if plan.threat.mask is not None:
        folder.store.save("mask", {"mask": plan.threat.mask})
    return baseline


def _attack(plan: Plan, arena: Arena, journal: Journal) -> str:
    """Run the attack, unless it has already finished with this budget. Returns why it stopped."""
    finished = journal.notes("progress").get("finished", {"budget": -math.inf})
    if finished["budget"] >= plan.budget:
        return str(finished["stopped"])
    try:
        if len(arena.unsolved()) and arena.remaining:
            plan.attack.run(arena)
        stopped = "done" if arena.remaining or not len(arena.unsolved()) else "budget"
    except Stop as stop:
        stopped = stop.reason
    if stopped != "time":
        journal.note("progress", {"finished": {"budget": plan.budget, "stopped": stopped}})
    return stopped


def _arena(plan: Plan, baseline: Baseline, folder: RunFolder, desk: AuditDesk) -> Arena:
    """The attack gets copies and read-only views, so that it cannot move what the judge measures from."""
    images, clean = plan.images.pixels.view(), baseline.clean
    images.flags.writeable = False
    pool_labels = plan.pool.labels if plan.pool else None
    if pool_labels is not None and pool_labels.max() >= baseline.classes:
        raise InputError(f"the pool has class {pool_labels.max()}, but the model has {baseline.classes} classes")
    return Arena(
        threat=baseline.threat,
        images=images,
        labels=baseline.labels.copy(),
        goals=baseline.goals.copy(),
        attacked=baseline.attacked,
        clean=Answers.join([clean]),
        classes=baseline.classes,
        pool=plan.pool.pixels if plan.pool else np.empty((0, *plan.images.shape), np.uint8),
        pool_labels=pool_labels,
        surrogates=[module for _, module in plan.surrogates],
        seed=plan.seed,
        device=plan.model_options.device,
        offline=plan.model_options.offline,
        store=folder.store,
        _desk=desk,
    )
