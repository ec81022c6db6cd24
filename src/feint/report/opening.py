"""The answer with which the page, the notebook view, `summary.md`, the terminal and `--json` all open."""

from typing import NamedTuple

from feint.report import figures, verdict
from feint.report.advice import next_steps
from feint.report.cautions import Caution, cautions
from feint.runs import Result


class Opening(NamedTuple):
    """`effort`, `caveat` and `cautions` are about the audit, and `next_steps` about the model."""

    rulings: list[verdict.Ruling]
    verdict: verdict.Verdict
    headline_figures: list[figures.Figure]
    attack_figures: list[figures.Figure]
    effort: list[str]
    caveat: str
    cautions: list[Caution]
    next_steps: list[Caution]

    @classmethod
    def of(cls, result: Result) -> Opening:
        return cls(
            verdict.rulings(result),
            verdict.verdict(result),
            figures.headline_figures(result),
            figures.attack_figures(result),
            verdict.effort(result),
            figures.caveat(result),
            cautions(result),
            next_steps(result),
        )
