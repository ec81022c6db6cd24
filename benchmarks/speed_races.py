"""Searches against the clock. The peers attack a whole batch at once, as their users would have them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from peers import art_hopskipjump, foolbox_attack, torchattacks_square
from speed_tables import Row, Sources, audit, best_time, timed
from strength_cases import Model, Trial

from feint.answers import Answers
from feint.threat import WHITE, Floats

_EVERY_IMAGE = slice(None)
_PEERS = {
    "Foolbox HopSkipJump": partial(foolbox_attack, boundary=False),
    "torchattacks Square": torchattacks_square,
    "Foolbox Boundary": partial(foolbox_attack, boundary=True),
    "ART HopSkipJump": art_hopskipjump,
}
_SEARCHES = ("square", "rays", "hopskipjump", "boundary")
_RATE_SECONDS = 4
_GENEROUS = 5000
_RACES = {"zoo-label-wide": 100, "mnist-label": 200, "cifar-label": 20, "mnist-scores": 200, "cifar-scores": 100}
_GOAL, _LONGEST = 0.9, 60
_PATIENCE = 2.2
"""A peer is stopped at this multiple of feint's time."""


class _Finished(BaseException):
    """Ends an attack from inside the model."""


def _run(attack: Callable[[Model], object], model: Model) -> None:
    with suppress(_Finished):
        attack(model)


def _import_peers() -> None:
    import art.attacks.evasion  # noqa: F401
    import foolbox  # noqa: F401
    import torchattacks  # noqa: F401


class _Counter:
    """Counts queries from the end of the first batch, so that setting up is left out."""

    def __init__(self, model: Model) -> None:
        self._model, self._started, self._queries, self.rate = model, None, 0, 0.0

    def __call__(self, batch: Floats) -> Floats:
        logits, now = self._model(np.asarray(batch, np.float32)), time.perf_counter()
        if self._started is None:
            self._started = now
            return logits
        self._queries += len(batch)
        self.rate = self._queries / (now - self._started)
        if now - self._started > _RATE_SECONDS:
            raise _Finished
        return logits


def _in_parts(model: Model, images: Floats) -> None:
    for part in np.split(images, 5):
        model(part)


def _rate_on_file(model: Path, trial: Trial, search: str, queries: int) -> float:
    """A short audit's time is taken off a long one's, so that setting up is left out."""
    budgets = (2 * len(trial.images), queries)
    (short, few), (long, many) = (timed(partial(audit, model, trial, attack=search, budget=each)) for each in budgets)
    return (many.queries["total"] - few.queries["total"]) / (long - short)


def query_rates(sources: Sources) -> Iterator[Row]:
    """Queries a second, with a bound so small that the searches keep going. Shares are of the rate on whole batches."""
    _import_peers()
    shares: dict[str, Row] = defaultdict(dict)
    for name, case in (("MNIST", "mnist-scores"), ("CIFAR-10", "cifar-scores")):
        trial = sources.trial(case, 200).with_bound("1/255")
        images, file = trial.images / np.float32(WHITE), sources.models / f"{trial.case.model}.onnx"
        own = len(images) / best_time(partial(trial.model, images), 9)
        in_parts = best_time(partial(_in_parts, trial.model, images), 9)
        shares["the model alone, batches of 200"][name] = f"{own:,.0f} a second"
        shares["the model alone, batches of 40"][name] = f"{len(images) / in_parts / own:.0%}"
        for search in _SEARCHES:
            rate = _rate_on_file(file, trial, search, round(_RATE_SECONDS * own))
            shares[f"`{search}`, ONNX file"][name] = f"{rate / own:.0%}"
        attacks = {f"`{each}`, callable": partial(audit, trial=trial, attack=each, budget=10**7) for each in _SEARCHES}
        attacks |= {peer: partial(run, trial=trial, rows=_EVERY_IMAGE) for peer, run in _PEERS.items()}
        for attack, run in attacks.items():
            _run(run, counter := _Counter(trial.model))
            shares[attack][name] = f"{counter.rate / own:.0%}"
    return ({"Search": attack, **row} for attack, row in shares.items())


class _Race:
    """Judges every query against the nearest image, off the clock, until enough are broken or the time is up."""

    def __init__(self, trial: Trial, limit: float = math.inf) -> None:
        self._trial, self._limit, self._started = trial, limit, time.perf_counter()
        self._originals = trial.images.reshape(len(trial.images), -1).astype(np.float32)
        self.broken, self.seconds, self.queries = np.zeros(len(trial.images), bool), 0.0, 0

    def __call__(self, batch: Floats) -> Floats:
        logits, paused = self._trial.model(np.asarray(batch, np.float32)), time.perf_counter()
        self.seconds, self.queries = paused - self._started, self.queries + len(batch)
        points = np.asarray(batch).reshape(len(batch), -1) * WHITE
        owners = (np.square(self._originals).sum(1) - 2 * points @ self._originals.T).argmin(1)
        inside = np.abs(points - self._originals[owners]).max(1) <= self._trial.case.threat.radius + 1e-3
        met = Answers(logits.argmax(1)).meet(self._trial.goals[owners], self._trial.case.targeted)
        self.broken[owners[inside & met]] = True
        if self.broken.mean() >= _GOAL or self.seconds > self._limit:
            raise _Finished
        self._started += time.perf_counter() - paused
        return logits

    def __str__(self) -> str:
        if self.broken.mean() >= _GOAL:
            return f"{self.seconds:.1f} s, {self.queries / len(self.broken):,.0f} queries"
        return f"{self.broken.mean():.0%} after {self.seconds:.1f} s"


def times_to_break(sources: Sources) -> Iterator[Row]:
    _import_peers()
    for case, count in _RACES.items():
        trial = sources.trial(case, count)
        pool = trial.pool
        _run(partial(audit, trial=trial, pool=pool, budget=_GENEROUS * count), own := _Race(trial, _LONGEST))
        row = {"Case": f"`{case}`, {count} images", "`auto`": str(own)}
        peers = ["Foolbox HopSkipJump", "ART HopSkipJump"] if trial.case.access == "label" else ["torchattacks Square"]
        if trial.case.access == "label":
            rays = partial(audit, trial=trial, attack="rays", budget=_GENEROUS * count)
            _run(rays, race := _Race(trial, _PATIENCE * own.seconds))
            row["`rays`"] = str(race)
        for peer in peers:
            _run(partial(_PEERS[peer], trial=trial, rows=_EVERY_IMAGE), race := _Race(trial, _PATIENCE * own.seconds))
            row[peer] = str(race)
        yield row
