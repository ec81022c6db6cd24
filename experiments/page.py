"""docs/papers.md, from the kept results."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import jinja2

from experiments import ddsg_paper
from experiments.figures import draw_rounds
from experiments.linear_paper import ARCHITECTURES
from feint.runs.summary import wilson_interval

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results", HERE.parent / "docs" / "papers.md"
_DATA = {"mnist": "MNIST", "gtsrb": "GTSRB"}
_NOT_RUN = "not run"
_OF_EXAMPLES = ("median L2", "SSIM")
"""These are kept for an experiment's own examples, and not for its recrafts."""
_REFINED = {experiment.name for experiment in ddsg_paper.EXPERIMENTS if "once" in experiment.recrafts}
_PUBLISHED = {experiment.name for experiment in ddsg_paper.EXPERIMENTS if experiment.name.endswith("-published")}

Row = list[str]


def _path(name: str, suffix: str) -> Path | None:
    """At the largest scale that was run."""
    return next((path for scale in ("full", "cpu") if (path := RESULTS / scale / f"{name}{suffix}").exists()), None)


def _record(name: str) -> dict | None:
    return json.loads(path.read_bytes()) if (path := _path(name, ".json")) else None


def _counts(name: str, column: str) -> tuple[float, int] | None:
    """A name may be EXPERIMENT/RECRAFT.

    A column is `success`, `wider success`, `conditional` or a key of the surrogates.
    """
    experiment, _, recraft = name.partition("/")
    if (record := _record(experiment)) is None:
        return None
    if column == "wider success":
        return record["wider"][recraft or "refined"], record["wider"]["attacked"]
    if column == "success":
        endings = record["recrafted"] | {"": record["broken"]}
        return endings[recraft], record["attacked"]
    if column == "conditional":
        return record["both fooled"], record["fooled surrogates"] or 0
    shares = [surrogate[column] for surrogate in record["surrogates"]]
    return (fmean(shares) * record["images"], record["images"]) if shares else (0, 0)


def _cell(name: str, column: str = "success") -> str:
    """A column is one that `_counts` takes, or a key of the record."""
    if (record := _record(name.partition("/")[0])) is None:
        return _NOT_RUN
    if column in record:
        if "/" in name and column in _OF_EXAMPLES:
            return ""
        return {int: "{:,}", float: "{:.2f}"}.get(type(record[column]), "–").format(record[column])
    count, total = _counts(name, column)
    return f"{count / total:.1%}" if total else "–"


def _paper(value: float | str | None) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value:g}%"


def _table(header: Row, rows: Iterable[Row]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def _case_name(case: str) -> str:
    return case.replace("mnist-", "").replace("cifar10-", "").replace("-", ", ").capitalize()


def _claim(title: str, figure: float, name: str, column: str = "success") -> str:
    """A row of the first table. A generator is judged by its one pass, as in its paper."""
    verdict, refined, published = "", "", ""
    if (own := name.replace("-ddsg", "-published")) in _PUBLISHED:
        published = _cell(own, column.removeprefix("wider "))
    if name in _REFINED and column.endswith("success"):
        name, refined = f"{name}/once", _cell(name, column)
    if counts := _counts(name, column):
        (count, total), share = counts, figure / 100
        is_near = share <= wilson_interval(round(count), total)[1]
        verdict = "yes" if count >= share * total else "within the noise" if is_near else "**no**"
    return f"| {title} | {_paper(figure)} | {_cell(name, column)} | {verdict} | {refined} | {published} |"


def _table_3() -> str:
    def rows() -> Iterator[Row]:
        for case, figures in ddsg_paper.D1_ACCURACY_AND_AGREEMENT.items():
            ours = (_cell(f"{case}-ddsg", column) for column in ("accuracy", "agreement"))
            yield [_case_name(case), *(f"{own} ({_paper(figure)})" for own, figure in zip(ours, figures, strict=True))]

    return _table(["Model and goal", "Accuracy", "Agreement"], rows())


def _success_cell(case: str, method: str) -> str:
    """With the paper's figure in brackets."""
    paper = _paper(dict(zip(ddsg_paper.REPORTED, ddsg_paper.SUCCESS[case], strict=True)).get(method))
    return _cell(_name(case, method)) + (paper and f" ({paper})")


def _name(case: str, method: str) -> str:
    own_run = case.startswith("cifar10") and method == "jacobian/pgd"
    return f"{case}-{'jacobian-pgd' if own_run else method}"


def _success_table(*cases: str) -> str:
    def rows() -> Iterator[Row]:
        for method, title in ddsg_paper.METHODS.items():
            records = filter(None, (_record(_name(case, method).partition("/")[0]) for case in cases))
            queries = sorted(record["queries"] / 1000 for record in records)
            ends = dict.fromkeys(f"{end:.{int(end < 10)}f}" for end in queries[:: max(1, len(queries) - 1)])
            yield [title, *(_success_cell(case, method) for case in cases), "–".join(ends)]
            if method in ("ddsg/once", "ddsg") and cases[0].startswith("mnist"):
                wider = (_cell(f"{case}-{method}", "wider success") for case in cases)
                yield ["The same, on 1,000 images", *wider, ""]

    return _table(["Method", *map(_case_name, cases), "Queries, in thousands"], rows())


def _rivals() -> str:
    def rows() -> Iterator[Row]:
        for case in ddsg_paper.SUCCESS:
            title = ("CIFAR-10, " + case.partition("-")[2]) if case.startswith("cifar10") else _case_name(case)
            records = [_record(f"{case}-{method}") for method in ddsg_paper.RIVALS if "/" not in method]
            seconds = [str(record["seconds"]) for record in records] if all(records) else []
            yield [title, *(_success_cell(case, method) for method in ddsg_paper.RIVALS), " / ".join(seconds)]

    return _table(["Model and goal", *ddsg_paper.RIVALS.values(), "Seconds"], rows())


def _listed(prefix: str, rows: dict[str, tuple[str, float | str | None]], **columns: str) -> str:
    """`rows` has each experiment's title and the paper's figure, and `columns` each column's title."""
    columns["queries"] = "Queries"
    lines = [
        [title, _paper(figure), *(_cell(f"{prefix}-{name}", column) for column in columns)]
        for name, (title, figure) in rows.items()
    ]
    return _table(["Method", "Paper", *columns.values()], lines)


def _architectures() -> str:
    def rows() -> Iterator[Row]:
        for data, title in _DATA.items():
            alone = [_cell(f"linear-{data}-{name}-fgsm", "accuracy") for name in (*ARCHITECTURES, "jacobian")]
            yield [f"{title}, alone", *alone]
            if together := _record(f"linear-{data}-5-cw"):
                yield [f"{title}, one of five", *(f"{each['accuracy']:.1%}" for each in together["surrogates"]), ""]

    return _table(["Data", *ARCHITECTURES.upper(), "Jacobian"], rows())


def _conditions() -> str:
    records = [_record(name) for name in {path.stem for path in RESULTS.glob("*/*.json")}]
    return "; ".join(sorted({f"`{record['scale']}` scale on {record['hardware']}" for record in records}))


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
    parts |= {"claim": _claim, "cell": _cell, "conditions": _conditions, "picture": _picture, "rivals": _rivals}
    return template.render(**parts, rounds=_rounds()) + "\n"


def write_page() -> None:
    if curves := _rounds():
        draw_rounds(curves, RESULTS / "rounds.png")
    PAGE.write_text(render_page(), "utf-8")
