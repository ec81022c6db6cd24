"""Tells how near each surrogate is to the model, from how far its examples move the model's answers.

Agreement on clean images does not tell: any good network has it.
"""

import math
from collections.abc import Sequence

import numpy as np

from feint.arena import Arena
from feint.search.case import Case
from feint.search.scores import loss, shows_goal
from feint.threat import Floats

_BISECTIONS = 3
_NEAREST, _FARTHEST = 0.5, 8
_STANDS_OUT, _SIGNIFICANT = 1.5, 3


def goes_by_scores(arena: Arena, cases: Sequence[Case]) -> bool:
    return all(shows_goal(_clean_loss(arena, case)) for case in cases)


def measure_reach(arena: Arena, cases: Sequence[Case], directions: Sequence[Floats], radius: float) -> Floats:
    """For each image, the share of the way to the goal that a change of `radius` along its direction goes."""
    images = np.array([case.index for case in cases])

    def ask(radii: Floats) -> list[tuple[bool, float]]:
        probes = [case.along(way, at) for case, way, at in zip(cases, directions, radii.tolist(), strict=True)]
        # An image that is already broken is not charged. Without a bound, any probe would end its search.
        owned = np.isin(images, arena.unsolved()) & (arena.threat.eps is not None or arena.threat.minimise)
        answers = arena.ask(np.stack(probes), np.where(owned, images, -1), "fingerprint")
        return [
            (case.meets(answers[row : row + 1]), loss(case, answers[row : row + 1])) for row, case in enumerate(cases)
        ]

    if goes_by_scores(arena, cases):
        answers = ask(np.full(len(cases), radius))
        losses = np.array([value if shows_goal(value) or not met else 0 for met, value in answers])
        before = np.array([_clean_loss(arena, case) for case in cases])
        # Against the images' mean, since one that begins near its goal would show any surrogate as good.
        return np.asarray(np.clip((before - losses) / max(before.mean(), 1e-6), 0, 1 / _NEAREST))
    low, high = np.full(len(cases), math.log(_NEAREST)), np.full(len(cases), math.log(_FARTHEST))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        met = np.array([met for met, _ in ask(radius * np.exp(middle))])
        low, high = np.where(met, low, middle), np.where(met, middle, high)
    reaches: Floats = np.where(high < math.log(_FARTHEST), np.exp(-(low + high) / 2), 0)
    return reaches


def queries_per_image(arena: Arena) -> int:
    return _BISECTIONS if arena.clean.scores is None else 1


def stands_out(reaches: dict[str, Floats]) -> str | None:
    """The surrogate that is far ahead of every other, image by image, if there is one."""
    if len(reaches) < 2 or min(map(len, reaches.values())) < 2:
        return None
    best, *others = sorted(reaches, key=lambda name: -reaches[name].mean())
    for other in others:
        leads = reaches[best] - reaches[other]
        significant = leads.mean() * math.sqrt(len(leads) - 1) > _SIGNIFICANT * leads.std()
        if not significant or reaches[best].mean() < _STANDS_OUT * reaches[other].mean():
            return None
    return best


def _clean_loss(arena: Arena, case: Case) -> float:
    return loss(case, arena.clean[case.index : case.index + 1])
