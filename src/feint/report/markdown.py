"""`summary.md`: the verdict, figures and warnings, for a pull request."""

import re

from feint.report.cautions import cautions
from feint.report.text import clipped
from feint.report.verdict import caveat, figures, verdict
from feint.runs import Result


def summary_markdown(result: Result) -> str:
    outcome, circumstances = verdict(result)
    lines = [
        f"### feint audit of {_literal(clipped(result.data['model']['name'], 80))}",
        "",
        f"**{_literal(outcome)}** {_literal(circumstances)}",
        "",
        "| Figure | Value | 95% interval | Basis |",
        "| --- | ---: | --- | --- |",
        *(f"| {' | '.join(map(_literal, figure))} |" for figure in figures(result)),
        "",
        caveat(result),
    ]
    if found := cautions(result):
        lines += ["", *(f"- **Warning:** {_literal(caution.finding)} {_literal(caution.advice)}" for caution in found)]
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", text)
    # Code hosts find mentions, references and addresses after reading the escapes. A zero-width space parts them.
    return re.sub(r"[@#]|:(?=//)|(?<=www)\.", r"\g<0>&#8203;", escaped)
