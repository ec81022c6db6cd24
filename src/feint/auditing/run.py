"""Runs a plan in its folder: the clean check, the attack, the white-box reference, the result."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from feint import ranks
from feint.answers import INVALID, Answers
from feint.arena import Arena
from feint.auditing import resolution
from feint.auditing.conclusion import write_result
from feint.auditing.distributed import attack_together, surrogates_behind
from feint.auditing.plan import Plan
from feint.auditing.preflight import STAGE as PREPROCESSING
from feint.auditing.preflight import Baseline, take_baseline
from feint.auditing.progress import progress_bar
from feint.auditing.reference import take_reference
from feint.errors import BudgetSpent, InputError, ModelError, Stop
from feint.images.pipeline import Pipeline
from feint.oracle import NOBODY, Journal, Oracle, OutputReader
from feint.runs import Result, RunFolder
from feint.service import FoundRandom, Judge, KnownImages, QueryService, check_resumed_model
from feint.service.allowance import CHECK, HEALTH
from feint.service.health import discard_if_failed, trust

_BEFORE_THE_ATTACK = {"clean", PREPROCESSING, resolution.STAGE, CHECK, HEALTH}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the attack. `result` is what had been found by then."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def run_audit(plan: Plan, out: str | Path | None) -> Result:
    """Without `out`, the run lasts as long as its result."""
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="feint-") if out is None else out))
    keeper: object = folder
    try:
        with folder.claim(plan.identity()), closing(folder.open_journal()) as journal:
            keeper = result = _Run(plan, folder, journal).finish()
        return result
    finally:
        if out is None:
            weakref.finalize(keeper, shutil.rmtree, folder.path, ignore_errors=True)


class _Run:
    def __init__(self, plan: Plan, folder: RunFolder, journal: Journal) -> None:
        self._plan, self._folder, self._journal = plan, folder, journal
        if journal.trusted_answers is None:
            trust(journal, folder.store)
        discard_if_failed(journal, folder.store)
        fresh = {"access": plan.access, "classes": plan.classes, "threshold": plan.model_options.threshold}
        self._oracle = Oracle(plan.target, journal, OutputReader(**journal.notes("output") or fresh), plan.budget)

    def finish(self) -> Result:
        plan, oracle, journal = self._plan, self._oracle, self._journal
        if oracle.total > plan.budget:
            raise InputError(f"{self._folder.path} has already spent {oracle.total} queries, more than --budget")
        with self._replaceable_if_refused():
            plan = self._plan = self._at_the_models_resolution()
        oracle.path = plan.path
        self._recognise_model()
        with self._replaceable_if_refused():
            baseline = take_baseline(plan, oracle, journal)
            judge = Judge(baseline.threat, plan.images.pixels, baseline.goals, oracle, journal)
            try:
                stopped = self._attack(baseline, judge)
                if plan.white_box:
                    take_reference(
                        plan, baseline, self._folder, oracle.reader, broken=judge.successes, random=judge.random_model
                    )
                return write_result(plan, baseline, self._folder, journal, judge, stopped)
            except ModelError as failure:
                self._conclude_early(baseline, judge, "model", str(failure))
                raise
            except KeyboardInterrupt:
                raise Interrupted(self._conclude_early(baseline, judge, "interrupt")) from None

    def _at_the_models_resolution(self) -> Plan:
        """It is found once in a run, if the budget has plenty of room for that."""
        plan, oracle, journal = self._plan, self._oracle, self._journal
        if not (copies := plan.path.copies) or plan.path.pipeline:
            return plan
        if not journal.notes("view"):
            found = None
            with suppress(BudgetSpent):
                if plan.access != "label" and plan.budget - len(plan.images) >= 8 * resolution.QUERIES:
                    found = resolution.find_view(
                        copies.photos, lambda pixels: oracle.ask(pixels, np.full(len(pixels), NOBODY), resolution.STAGE)
                    )
            journal.note("view", {"steps": str(found or copies.view)})
        view = Pipeline.parse(journal.notes("view")["steps"])
        return plan if view == copies.view else plan.seen_through(view)

    def _recognise_model(self) -> None:
        plan, journal = self._plan, self._journal
        notes, code = journal.notes("resume"), plan.target.code_digest
        # The code of a model that failed may be mended. Its answers then show whether it is the same model.
        if notes.get("code", code) != code and self._oracle.total and not notes.get("failed"):
            raise InputError(
                f"{self._folder.path} holds a run with a different model: the file of {plan.target.name} has changed;"
                " choose another --out"
            )
        recognised = bool(plan.target.digest) or check_resumed_model(
            self._oracle, journal, self._known_images(), plan.allowance, minimise=plan.threat.minimise
        )
        journal.note("resume", {"recognised": recognised})
        if recognised:
            journal.note("resume", {"code": code})

    def _known_images(self) -> KnownImages:
        return KnownImages(self._oracle, self._journal, self._plan.images.pixels, self._plan.images.labels)

    @contextmanager
    def _replaceable_if_refused(self) -> Iterator[None]:
        """Bad input that shows before the attack has asked anything should not use up the folder."""
        try:
            yield
        except InputError:
            if (+self._oracle.ledger.by_stage).keys() <= _BEFORE_THE_ATTACK and not self._folder.result.exists():
                self._folder.mark_refused()
            raise
        except ModelError:
            self._journal.note("resume", {"failed": True})
            # A server that turned the first request away may need other options, such as --upload.
            if not self._oracle.total and not self._folder.result.exists():
                self._folder.mark_refused()
            raise

    def _attack(self, baseline: Baseline, judge: Judge) -> str:
        """Run the attack, unless it has already finished with this budget. Returns why it stopped."""
        plan, store = self._plan, self._folder.store
        finished = self._journal.notes("progress").get("finished", {"budget": -math.inf})
        if finished["budget"] >= plan.budget:
            return str(finished["stopped"])
        if plan.threat.mask is not None and not store.load("mask"):
            store.save("mask", {"mask": plan.threat.mask})
            store.trust()
        with progress_bar(plan.budget, int(baseline.attacked.sum()), enabled=plan.progress) as bar:
            service = QueryService(
                self._oracle,
                self._journal,
                store,
                judge,
                self._known_images(),
                attacked=baseline.attacked,
                allowance=plan.allowance,
                vote=plan.confirm,
                show=bar.show,
            )
            arena, stopped = self._arena(baseline, service), None
            service.open()
            while stopped is None:
                with suppress(FoundRandom):
                    stopped = self._attack_once(arena, service)
        self._journal.note("resume", {"failed": False})
        if stopped != "time":
            self._journal.note("progress", {"finished": {"budget": plan.budget, "stopped": stopped}})
        return stopped

    def _attack_once(self, arena: Arena, service: QueryService) -> str:
        service.review()
        self._oracle.deadline = self._plan.deadline
        try:
            if len(arena.unsolved()) and arena.remaining:
                attack = self._plan.attack
                beside = attack.runs_beside_the_model and ranks.count() == 1
                self._oracle.run(partial(attack_together, attack, arena), beside_the_model=beside)
            stopped = "done" if arena.remaining or not len(arena.unsolved()) else "budget"
        except FoundRandom:
            raise
        except Stop as stop:
            stopped = stop.reason
        finally:
            self._oracle.deadline = math.inf
        service.review(final=True)
        return stopped

    def _conclude_early(self, baseline: Baseline, judge: Judge, stopped: str, failure: str | None = None) -> Result:
        plan, journal = self._plan, self._journal
        journal.recover()
        discard_if_failed(journal, self._folder.store)
        if not journal.last_answer:
            # Even the clean answers were discarded, and without labels they were all that was known of the classes.
            nothing = self._oracle.reader.blank(np.full(len(plan.images), INVALID))
            labels = nothing.labels if plan.images.labels is None else baseline.labels
            baseline = replace(baseline, clean=nothing, labels=labels, answered=np.zeros_like(baseline.answered))
        return write_result(plan, baseline, self._folder, journal, judge, stopped, failure)

    def _arena(self, baseline: Baseline, service: QueryService) -> Arena:
        """The attack gets copies and read-only views, so that it cannot move what the judge measures from."""
        plan = self._plan
        images = plan.images.pixels.view()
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
            clean=Answers.join([baseline.clean]),
            classes=baseline.classes,
            pool=plan.pool.pixels if plan.pool else np.empty((0, *plan.images.shape), np.uint8),
            pool_labels=pool_labels,
            surrogates=surrogates_behind(plan.remaining_steps, plan.surrogates),
            budget=plan.budget,
            seed=plan.seed,
            device=plan.model_options.device,
            offline=plan.model_options.offline,
            store=self._folder.store,
            compression=plan.remaining_steps.compression,
            _service=service,
        )
