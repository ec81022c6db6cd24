"""feint cannot see the weights behind a URL or a callable, so a resumed run compares a few answers."""

from feint.errors import InputError, ModelError
from feint.oracle import Journal, Oracle
from feint.service.allowance import CHECK, PROBES, Allowance
from feint.service.known import Fault, Findings, KnownImages
from feint.threat import Pixels


def check_resumed_model(
    oracle: Oracle, journal: Journal, known: KnownImages, allowance: Allowance, *, minimise: bool
) -> bool:
    """Refuse another model. Returns False if the budget did not allow a check.

    A refusal is noted, and stands until a check has been paid for and passed.
    """
    if not known.anchors:
        return True
    name, notes = oracle.model_name, journal.notes("resume")
    images = _telling_images(known)[: allowance.resumes]
    affordable = images[: max(0, oracle.remaining - known.unanswered)]
    if notes.get("refused") and not 0 < len(affordable) == len(images):
        raise InputError(
            f"{name} was found to be a different model from this run's; choose another --out or, if the run's model"
            " is back, raise --budget to check again"
        )
    if not affordable:
        return False
    # Jitter can tip an example back over the boundary, the more easily when it is the closest there is.
    findings = known.diagnose(affordable, CHECK, fewest_examples=3 if minimise else 1)
    if findings.fault == Fault.SILENT or (findings.fault == Fault.CONSTANT and notes.get("failed")):
        raise ModelError(f"{name} {findings.fault.value}")
    changed = _has_changed(findings, known, journal)
    journal.note("resume", {"refused": changed})
    if changed:
        raise InputError(f"{name} {Fault.CHANGED.value}, so it is a different model; choose another --out")
    if not findings.steady:
        journal.note("model", {"seen_random": True})
    return True


def _telling_images(known: KnownImages) -> list[Pixels]:
    """The same ones every time, so that a model that was refused is refused again."""
    if known.random_model:
        return known.anchors[:2]
    doubtful = known.trusted_examples() + ([] if known.has_scores else known.newest_example()) + known.least_sure
    return [doubtful[0], known.anchors[0], *doubtful[1:]][: 2 if known.has_scores else PROBES]


def _has_changed(findings: Findings, known: KnownImages, journal: Journal) -> bool:
    if findings.fault or known.random_model:
        return findings.fault is not None
    # Scores that have once stood still leave no room for noise. Labels do, since it seldom changes one.
    if known.has_scores:
        return findings.moved and bool(findings.steady or journal.notes("model").get("checked"))
    return findings.clean_moved and findings.steady
