"""Whether the model answers a clean image as it did before: a moment ago, or in the run that is being resumed."""

from contextlib import suppress

import numpy as np

from feint.answers import INVALID, Answers
from feint.auditing.plan import Plan
from feint.auditing.repeats import differ
from feint.errors import BudgetSpent, InputError
from feint.oracle import NOBODY, Journal, Oracle
from feint.threat import Bools, Floats, Ints, Pixels

STAGE = "check"
_FEWEST_FOR_A_RANDOM_MODEL = 3


def looks_random(plan: Plan, oracle: Oracle, journal: Journal, clean: Answers) -> bool:
    """Ask again, once in a run, about the clean images whose answers are most likely to move."""
    if journal.notes("model").get("checked") or not (count := min(plan.allowance.clean, oracle.remaining)):
        return False
    rows = _least_sure(clean, plan.images.labels)[:count]
    with suppress(BudgetSpent):
        if differ(clean[rows], _ask_again(oracle, plan.images.pixels[rows])).any():
            return True
        journal.note("model", {"checked": True})
    return False


def refuse_changed_model(plan: Plan, oracle: Oracle, journal: Journal) -> None:
    """feint cannot see the weights behind a URL or a callable, so it compares a few answers."""
    images, checks = plan.images, oracle.ledger.by_stage[STAGE]
    known, clean = oracle.recall(images.pixels)
    count = min(plan.allowance.on_resume(checks), oracle.remaining - (len(images) - len(known)))
    if count <= 0 or not (clean.labels != INVALID).any():
        return
    random = journal.notes("model").get("random")
    # Another good model gives clean images the same labels, but seldom shares the mistakes that were hardest to find.
    hardest = sorted(journal.successes().values(), key=lambda success: -success.own_queries)
    mistakes = hardest[: count - 1] if clean.scores is None and not random else []
    examples = [np.frombuffer(journal.example(mistake.image), np.uint8).reshape(images.shape) for mistake in mistakes]
    # Each resume takes other images, so that an attempt that found nothing is not simply repeated.
    rows = np.roll(known[clean.labels != INVALID], -checks)[: count - len(examples)]
    pixels = np.stack([*images.pixels[rows], *examples])
    _, before = oracle.recall(pixels)
    with suppress(BudgetSpent):
        after = _ask_again(oracle, pixels)
        moved = differ(before, after)
        if random:
            changed = len(pixels) >= _FEWEST_FOR_A_RANDOM_MODEL and (before.labels != after.labels).all()
        else:
            # Jitter can tip an example back over the boundary, the more easily when it is the closest there is.
            suspect = moved[: len(rows)].any() or moved.sum() > (2 if plan.threat.minimise else 1)
            changed = suspect and not _proves_random(oracle, journal, pixels[moved], after[moved])
        if changed:
            raise InputError(
                f"{plan.target.name} no longer gives the answers in this run, so it is a different model;"
                " choose another --out"
            )


def _proves_random(oracle: Oracle, journal: Journal, pixels: Pixels, answers: Answers) -> bool:
    """The run may have stopped before it could tell. Scores that passed the check leave no such doubt."""
    if (answers.scores is not None and journal.notes("model").get("checked")) or oracle.remaining < len(pixels):
        return False
    random = bool(differ(answers, _ask_again(oracle, pixels)).any())
    journal.note("model", {"seen_random": random})
    return random


def _ask_again(oracle: Oracle, pixels: Pixels) -> Answers:
    return oracle.ask(pixels, np.full(len(pixels), NOBODY), STAGE, afresh=True)


def _least_sure(clean: Answers, labels: Ints | None) -> Ints:
    sureness: Floats | Bools
    if clean.scores is not None:
        sureness = clean.margins(clean.labels.clip(0), targeted=False)
    else:
        sureness = np.zeros(len(clean)) if labels is None else clean.labels == labels
    order: Ints = np.argsort(sureness, kind="stable")
    return order[np.flatnonzero(clean.labels[order] != INVALID)]
