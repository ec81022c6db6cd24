"""`summary.md`: the report's first screen, for a pull request."""

import re

from feint.report.cautions import Caution
from feint.report.opening import Opening
from feint.report.terms import BOXES
from feint.report.text import clipped
from feint.runs import Result


def summary_markdown(result: Result) -> str:
    opening = Opening.of(result)
    table = ["| Figure | Value | 95% interval | Basis |", "| --- | ---: | --- | --- |"]
    for figure in [*opening.headline_figures, *opening.attack_figures]:
        table.append(f"| {' | '.join(map(_literal, (figure.name, figure.value, figure.interval, figure.basis)))} |")
    paragraphs = [
        f"### feint audit of {_literal(clipped(result.data['model']['name'], 80))}",
        *(f"**{_literal(ruling.title)}.** {_literal(ruling.reason)}" for ruling in opening.rulings),
        f"**{_literal(opening.verdict.sentence)}** {_literal(opening.verdict.circumstances)}",
        "\n".join(table),
        _literal(" ".join([BOXES, *opening.effort, opening.caveat])),
        "\n".join([*_items("Warning", opening.cautions), *_items("Next", opening.next_steps)]),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _items(kind: str, found: list[Caution]) -> list[str]:
    return [f"- **{kind}:** {_literal(one.finding)} {_literal(one.advice)}" for one in found]


def _literal(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", text)
    # Code hosts find mentions, references and addresses after reading the escapes. A zero-width space parts them.
    return re.sub(r"[@#]|:(?=//)|(?<=www)\.", r"\g<0>&#8203;", escaped)
