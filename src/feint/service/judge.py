"""Decides success, from answered queries alone."""

import math

import numpy as np

from feint.answers import INVALID, Answers
from feint.oracle import NOBODY, Journal, Oracle
from feint.oracle.journal import Success
from feint.threat import Bools, Ints, Pixels, Threat


class Judge:
    """`goals` has each image's class to reach in a targeted run, and otherwise its class to leave."""

    def __init__(self, threat: Threat, originals: Pixels, goals: Ints, oracle: Oracle, journal: Journal) -> None:
        self.threat, self.originals, self._goals = threat, originals, goals
        self._ledger, self._path, self._journal = oracle.ledger, oracle.path, journal
        self.latest: list[int] = []
        """The images with a new success, for whoever wants to check them and clear this."""
        self.accepted = 0
        """A running count of the answers that were taken for a success, or a closer one."""
        journal.mirror(self._load)

    def consider(self, pixels: Pixels, owners: Ints, answers: Answers, stage: str) -> None:
        """Keep each answered query that is its owner's first example or, when minimising, a closer one."""
        owned = owners != NOBODY
        self._flag("tried", self.tried, owners[owned])
        self._flag("errors", self.errors, owners[owned & (answers.labels == INVALID)])
        wanted = owned & (self.threat.minimise | np.isinf(self.levels[owners]))
        rows = np.flatnonzero(wanted & self.fooled(owners, answers))
        if not len(rows):
            return
        rows = rows[self.threat.allows(self.originals[owners[rows]], pixels[rows])]
        levels = self.threat.levels_between(self.originals[owners[rows]], pixels[rows])
        for row, distance in zip(rows, levels.tolist(), strict=True):
            image = int(owners[row])
            best = self.unconfirmed.get(image) or self.successes.get(image)
            # At distance 0 the model has contradicted itself, and nothing was attacked.
            is_news = distance > 0 and (best is None or (self.threat.minimise and distance < best.levels))
            if is_news and self._path.stands_for(pixels[row], image):
                self._accept(image, pixels[row], answers[row : row + 1], distance, stage)

    def fooled(self, images: Ints, answers: Answers) -> Bools:
        return answers.meet(self._goals[images], self.threat.targeted)

    def example(self, image: int, *, confirmed: bool = True) -> Pixels:
        pixels = self._journal.example(image, confirmed=confirmed)
        return np.frombuffer(pixels, np.uint8).reshape(self.originals.shape[1:])

    def mark_random(self) -> None:
        """The model is random: every success, past or future, waits in `unconfirmed` for a `rule`."""
        with self._journal.transaction():
            self._journal.note("model", {"random": True})
            for image, success in self.successes.items():
                self._journal.keep_success(success, self._journal.example(image), confirmed=False)
                self._journal.drop_success(image, confirmed=True)
            self._load()

    def rule(self, image: int, *, confirmed: bool) -> None:
        with self._journal.transaction():
            success = self.unconfirmed.pop(image)
            if confirmed:
                self._keep(success, self._journal.example(image, confirmed=False))
            self._journal.drop_success(image, confirmed=False)

    def _accept(self, image: int, pixels: Pixels, answer: Answers, levels: float, stage: str) -> None:
        self.accepted += 1
        label = int(answer.labels[0])
        confidence = None if answer.scores is None else min(1, math.exp(answer.scores[0, label]))
        success = Success(image, label, confidence, levels, stage, self._ledger.charges[image], self._ledger.total)
        if first := self.successes.get(image):
            success = success._replace(own_queries=first.own_queries, total_queries=first.total_queries)
        if self.random_model:
            self._journal.keep_success(success, pixels.tobytes(), confirmed=False)
            self.unconfirmed[image] = success
        else:
            self._keep(success, pixels.tobytes())
            self.latest.append(image)

    def _keep(self, success: Success, pixels: bytes) -> None:
        self._journal.keep_success(success, pixels)
        self.successes[success.image], self.levels[success.image] = success, success.levels

    def _load(self) -> None:
        self.random_model = bool(self._journal.notes("model").get("random"))
        self.successes, self.unconfirmed = self._journal.successes(), self._journal.successes(confirmed=False)
        self.latest = [image for image in self.latest if image in self.successes]
        self.levels = np.full(len(self.originals), np.inf)
        """The distance of each image's best example, in grey levels."""
        self.levels[list(self.successes)] = [success.levels for success in self.successes.values()]
        self.tried, self.errors = self._flags("tried"), self._flags("errors")

    def _flags(self, section: str) -> Bools:
        flags = np.zeros(len(self.originals), bool)
        flags[[int(image) for image in self._journal.notes(section)]] = True
        return flags

    def _flag(self, section: str, flags: Bools, images: Ints) -> None:
        if len(fresh := images[~flags[images]]):
            self._journal.note(section, dict.fromkeys(map(str, fresh.tolist()), True))
            flags[fresh] = True
