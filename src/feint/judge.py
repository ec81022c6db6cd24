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
        self._threat, self._originals, self._goals = threat, originals, goals
        self._oracle, self._journal = oracle, journal
        self.successes = journal.successes()
        self.levels = np.full(len(originals), np.inf)
        """The distance of each image's best example, in grey levels."""
        self.levels[list(self.successes)] = [success.levels for success in self.successes.values()]
        self.tried = self._flags("tried")
        self.errors = self._flags("errors")

    def consider(self, pixels: Pixels, owners: Ints, answers: Answers, stage: str) -> None:
        """Keep each answered query that is its owner's first example or, when minimising, a closer one."""
        owned = owners != NOBODY
        self._flag("tried", self.tried, owners[owned])
        self._flag("errors", self.errors, owners[owned & (answers.labels == INVALID)])
        wanted = owned & (self._threat.minimise | np.isinf(self.levels[owners]))
        rows = np.flatnonzero(wanted & answers.meet(self._goals[owners], self._threat.targeted))
        if not len(rows):
            return
        rows = rows[self._threat.allows(self._originals[owners[rows]], pixels[rows])]
        levels = self._threat.levels_between(self._originals[owners[rows]], pixels[rows])
        for row, distance in zip(rows, levels.tolist(), strict=True):
            image = int(owners[row])
            # At distance 0 the model has contradicted itself, and nothing was attacked.
            if 0 < distance < self.levels[image] and (self._threat.minimise or image not in self.successes):
                self._accept(image, pixels[row], answers[row : row + 1], distance, stage)

    def example(self, image: int) -> Pixels:
        return np.frombuffer(self._journal.example(image), np.uint8).reshape(self._originals.shape[1:])

    def _accept(self, image: int, pixels: Pixels, answer: Answers, levels: float, stage: str) -> None:
        label = int(answer.labels[0])
        confidence = None if answer.scores is None else math.exp(answer.scores[0, label])
        success = Success(image, label, confidence, levels, stage, self._oracle.charges[image], self._oracle.total)
        if first := self.successes.get(image):
            success = success._replace(own_queries=first.own_queries, total_queries=first.total_queries)
        self._journal.keep_success(success, pixels.tobytes())
        self.successes[image], self.levels[image] = success, levels

    def _flags(self, section: str) -> Bools:
        flags = np.zeros(len(self._originals), bool)
        flags[[int(image) for image in self._journal.notes(section)]] = True
        return flags

    def _flag(self, section: str, flags: Bools, images: Ints) -> None:
        if len(fresh := images[~flags[images]]):
            self._journal.note(section, dict.fromkeys(map(str, fresh.tolist()), True))
            flags[fresh] = True
