"""docs/papers.md, from the kept results."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import jinja2
from scipy.stats import binomtest

from experiments import ddsg_paper
from experiments.figures import draw_rounds
from experiments.linear_paper import ARCHITECTURES

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results", HERE.parent / "docs" / "papers.md"
_DATA = {"mnist": "MNIST", "gtsrb": "GTSRB"}
_NOT_RUN = "not run"

Row = list[str]


def _path(name: str, suffix: str) -> Path | None:
    """At the largest scale that was run."""
    return next((path for scale in ("full", "cpu") if (path := RESULTS / scale / f"{name}{suffix}").exists()), None)


def _record(name: str) -> dict | None:
    return json.loads(path.read_bytes()) if (path := _path(name, ".json")) else None


def _share(count: float, total: int) -> str:
    if not total:
        return "–"
    low, high = binomtest(round(count), total).proportion_ci(method="wilson")
    return f"{count / total:.1%} ({100 * low:.0f}–{100 * high:.0f})"


def _paper(value: float | str | None) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value:g}%"


def _table(header: Row, rows: Iterable[Row]) -> str:
    header = [*header, "Queries", "Scale", "Hardware"]
    lines = [header, ["---"] * len(header), *(row + [""] * (len(header) - len(row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _row(start: Row, name: str, *columns: str) -> Row:
    """A name may be EXPERIMENT/RECRAFT. A column is `success`, `conditional`, a surrogate's key or a record's."""
    experiment, _, recraft = name.partition("/")
    if (record := _record(experiment)) is None:
        return [*start, _NOT_RUN]

    def cell(column: str) -> str:
        if column == "success":
            return _share(record["recrafted"][recraft] if recraft else record["broken"], record["attacked"])
        if column == "conditional":
            return _share(record["both fooled"], record["fooled surrogates"] or 0)
        if column in ("accuracy", "agreement"):
            shares = [surrogate[column] for surrogate in record["surrogates"]]
            return _share(fmean(shares) * record["images"], record["images"]) if shares else "–"
        return "–" if record[column] is None else f"{record[column]:.2f}"

    return [*start, *map(cell, columns), f"{record['queries']:,}", record["scale"], record["hardware"]]


def _case_name(case: str) -> str:
    return case.replace("mnist-", "").replace("cifar10-", "").replace("-", ", ").capitalize()


def _table_3() -> str:
    rows = [
        _row([_case_name(case), "D1", f"{accuracy}%, {agreement}%"], f"{case}-ddsg", "accuracy", "agreement")
        for case, (accuracy, agreement) in ddsg_paper.D1_ACCURACY_AND_AGREEMENT.items()
    ]
    rows.append(_row(["C, untargeted", "`auto`", ""], "mnist-c-untargeted-auto", "accuracy", "agreement"))
    return _table(["Model and goal", "Surrogate", "Paper", "Accuracy", "Agreement"], rows)


def _success_table(*cases: str) -> str:
    def rows() -> Iterator[Row]:
        for case in cases:
            figures = dict(zip(ddsg_paper.METHODS, ddsg_paper.SUCCESS[case], strict=False))
            for method, title in ddsg_paper.METHODS.items():
                own_run = case.startswith("cifar10") and method == "jacobian/pgd"
                name = f"{case}-{'jacobian-pgd' if own_run else method}"
                yield _row([_case_name(case), title, _paper(figures.get(method))], name, "success")

    return _table(["Case", "Method", "Paper", "Ours"], rows())


def _listed(prefix: str, rows: dict[str, tuple[str, float | str | None]], **columns: str) -> str:
    """`rows` has each experiment's title and the paper's figure, and `columns` each column's title."""
    lines = [_row([title, _paper(figure)], f"{prefix}-{name}", *columns) for name, (title, figure) in rows.items()]
    return _table(["Method", "Paper", *columns.values()], lines)


def _architectures() -> str:
    def rows() -> Iterator[Row]:
        for data, title in _DATA.items():
            paper = ("80%", "over 95%") if data == "mnist" else ("half of linear's", "")
            yield _row([title, "Jacobian", paper[0]], f"linear-{data}-jacobian-fgsm", "accuracy")
            together = _record(f"linear-{data}-5-cw")
            for place, letter in enumerate(ARCHITECTURES):
                yield _row([title, f"{letter.upper()}, alone", paper[1]], f"linear-{data}-{letter}-fgsm", "accuracy")
                row = _row([title, f"{letter.upper()}, one of five", ""], f"linear-{data}-5-cw", "accuracy")
                if together:
                    row[3] = _share(together["surrogates"][place]["accuracy"] * together["images"], together["images"])
                yield row
            yield _row([title, "`auto`", ""], f"linear-{data}-auto-bounded", "accuracy")

    return _table(["Data", "Substitute", "Paper", "Accuracy"], rows())


def _picture(name: str, text: str) -> str:
    path = _path(name, ".png")
    return f"![{text}](../{path.relative_to(HERE.parent).as_posix()})" if path else f"{text}: {_NOT_RUN}."


def _rounds() -> dict[str, dict[str, list[dict]]]:
    runs = {"Jacobian": "jacobian-fgsm", "linear": "a-fgsm"}
    found = {
        title: {
            method: record["curve"] for method, name in runs.items() if (record := _record(f"linear-{data}-{name}"))
        }
        for data, title in _DATA.items()
    }
    return {title: lines for title, lines in found.items() if lines}


def render_page() -> str:
    template = jinja2.Template((HERE / "page.md.j2").read_text("utf-8"), undefined=jinja2.StrictUndefined)
    parts = {"table_3": _table_3, "success_table": _success_table, "listed": _listed, "architectures": _architectures}
    return template.render(**parts, picture=_picture, record=_record, rounds=_rounds()) + "\n"


def write_page() -> None:
    if curves := _rounds():
        draw_rounds(curves, RESULTS / "rounds.png")
    PAGE.write_text(render_page(), "utf-8")
