"""One run's report, and the short form of it that a notebook shows."""

from typing import Any

from feint.report import breakdown, verdict
from feint.report.cautions import cautions
from feint.report.gallery import Gallery
from feint.report.plots import outcome_charts, training_charts
from feint.report.provenance import facts
from feint.report.rendering import render
from feint.report.text import ABSENT, percent
from feint.runs import Result
from feint.runs.schema import is_number
from feint.runs.summary import STATUSES

_SURROGATE_SHARES = ("accuracy", "agreement")


def report_page(result: Result, gallery: Gallery) -> str:
    return render(
        "report.html",
        **_opening(result),
        gallery=gallery,
        bounded=verdict.is_bounded(result),
        labelled=verdict.is_labelled(result),
        robust_name=verdict.robust_name(result),
        charts=outcome_charts({"": result}),
        stages=breakdown.stages(result),
        classes=breakdown.by_class(result),
        turns=breakdown.turns(result),
        training=training_charts(result),
        surrogates=[
            (row.get("name"), *(percent(row[key]) if is_number(row.get(key)) else ABSENT for key in _SURROGATE_SHARES))
            for row in result.data["surrogates"]
        ],
        facts=facts(result),
    )


def preview_page(result: Result, gallery: Gallery) -> str:
    return render("preview.html", **_opening(result), gallery=gallery)


def _opening(result: Result) -> dict[str, Any]:
    summary = result.summary
    return {
        "result": result,
        "verdict": verdict.verdict(result),
        "figures": verdict.figures(result),
        "caveat": verdict.caveat(result),
        "cautions": cautions(result),
        "statuses": {status: summary[status] for status in STATUSES if summary[status]},
    }
