"""Runs a plan in its folder: the clean check, the attack, the result."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from feint.answers import Answers
from feint.arena import Arena
from feint.auditing import sameness
from feint.auditing.conclusion import write_result
from feint.auditing.confirmation import Confirmer, FoundRandom
from feint.auditing.crew import attack_together
from feint.auditing.desk import AuditDesk
from feint.auditing.plan import Plan
from feint.auditing.preflight import Baseline, take_baseline
from feint.auditing.progress import progress_bar
from feint.errors import InputError, ModelError, Stop
from feint.judge import Judge
from feint.oracle import Journal, Oracle, OutputReader
from feint.runs import Result, RunFolder


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the attack. `result` is what had been found by then."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def conduct(plan: Plan, out: str | Path | None) -> Result:
    """Without `out`, the run lasts as long as its result."""
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="feint-") if out is None else out))
    keeper: object = folder
    try:
        with folder.claim(plan.identity()):
            keeper = result = _conduct_in(plan, folder)
        return result
    finally:
        if out is None:
            weakref.finalize(keeper, shutil.rmtree, folder.path, ignore_errors=True)


def _conduct_in(plan: Plan, folder: RunFolder) -> Result:
    with closing(Journal(folder.journal)) as journal:
        fresh = {"access": plan.access, "classes": plan.classes, "threshold": plan.model_options.threshold}
        oracle = Oracle(plan.target, journal, OutputReader(**journal.notes("output") or fresh), plan.budget)
        if oracle.total > plan.budget:
            raise InputError(f"{folder.path} has already spent {oracle.total} queries, more than --budget")
        if oracle.total and not plan.target.digest:
            sameness.refuse_changed_model(plan, oracle, journal)
        with _replaceable_if_refused(folder, oracle):
            baseline = take_baseline(plan, oracle, journal)
            judge = Judge(baseline.threat, plan.images.pixels, baseline.goals, oracle, journal)
            try:
                stopped = _attack(plan, baseline, folder, oracle, judge, journal)
            except (ModelError, KeyboardInterrupt) as failure:
                journal.recover()
                if isinstance(failure, ModelError):
                    write_result(plan, baseline, folder, journal, judge, "model")
                    raise
                raise Interrupted(write_result(plan, baseline, folder, journal, judge, "interrupt")) from None
        return write_result(plan, baseline, folder, journal, judge, stopped)


@contextmanager
def _replaceable_if_refused(folder: RunFolder, oracle: Oracle) -> Iterator[None]:
    """Bad input that shows before the attack has asked anything should not use up the folder."""
    try:
        yield
    except InputError:
        if (+oracle.ledger.by_stage).keys() <= {"clean", sameness.STAGE} and not folder.result.exists():
            folder.mark_refused()
        raise


def _attack(plan: Plan, baseline: Baseline, folder: RunFolder, oracle: Oracle, judge: Judge, journal: Journal) -> str:
    """Run the attack, unless it has already finished with this budget. Returns why it stopped."""
    finished = journal.notes("progress").get("finished", {"budget": -math.inf})
    if finished["budget"] >= plan.budget:
        return str(finished["stopped"])
    if plan.threat.mask is not None:
        folder.store.save("mask", {"mask": plan.threat.mask})
    seen_random = journal.notes("model").get("seen_random")
    if not judge.doubting and (seen_random or sameness.looks_random(plan, oracle, journal, baseline.clean)):
        judge.doubt()
    oracle.witness = judge.consider
    confirmer = Confirmer(plan, oracle, judge, baseline.attacked)
    with progress_bar(plan.budget, int(baseline.attacked.sum()), enabled=plan.progress) as bar:
        desk = AuditDesk(oracle, judge, confirmer, journal, baseline.attacked, plan.images.shape, bar)
        arena, stopped = _arena(plan, baseline, folder, desk), None
        while stopped is None:
            with suppress(FoundRandom):
                stopped = _run_once(plan, arena, oracle, confirmer)
    if stopped != "time":
        journal.note("progress", {"finished": {"budget": plan.budget, "stopped": stopped}})
    return stopped


def _run_once(plan: Plan, arena: Arena, oracle: Oracle, confirmer: Confirmer) -> str:
    confirmer.review()
    oracle.deadline = plan.deadline
    try:
        if len(arena.unsolved()) and arena.remaining:
            attack_together(plan.attack, arena)
        stopped = "done" if arena.remaining or not len(arena.unsolved()) else "budget"
    except FoundRandom:
        raise
    except Stop as stop:
        stopped = stop.reason
    finally:
        oracle.deadline = math.inf
    confirmer.review(final=True)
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
        budget=plan.budget,
        seed=plan.seed,
        device=plan.model_options.device,
        offline=plan.model_options.offline,
        store=folder.store,
        _desk=desk,
    )
