"""One run's images as cards, and the order in which they come."""

from collections import Counter
from statistics import median_low

from feint.report import outcomes, terms
from feint.report.gallery import PAGE, Card, Detail, Gallery, Size, View, fill
from feint.report.outcomes import Example
from feint.report.pictures import amplify, data_uri, is_exact, sampled
from feint.report.similarity import ssim
from feint.report.text import NORMS, clipped, counted, distance, lowered, percent
from feint.runs import Result
from feint.runs.summary import Row

LONGEST_ID = 4096
"""As long as a path can be."""

_EXAMPLES_PER_OTHER = 10
_IN_A_NOTEBOOK = 9


def gallery(result: Result, room: int, *, pictures: bool) -> Gallery:
    rows, order, lead = result.images, showing_order(result), leading_example(result)
    priority = dict.fromkeys([*([] if lead is None else [lead]), *order[:PAGE], *_spread(rows, order)])
    return fill(order, list(priority), lambda at, size: card(result, rows[at], size), room, pictures=pictures)


def first_cards(result: Result, pictures: bool) -> list[Card]:
    """A few from across the classes, for a notebook."""
    rows = result.images
    chosen = _spread(rows, showing_order(result))[:_IN_A_NOTEBOOK]
    return [card(result, rows[at], "small" if pictures else None) for at in chosen]


def showing_order(result: Result) -> list[int]:
    """Broken images come first: the quickest to break or, without a bound, the closest."""
    rank = outcomes.queries_to_break if terms.is_bounded(result) else outcomes.closest
    places = [(outcomes.OUTCOMES.index(outcomes.outcome(row)), rank(row), at) for at, row in enumerate(result.images)]
    return [at for *_, at in sorted(places)]


def leading_example(result: Result) -> int | None:
    """The row to show large. Within a bound, the most confident mistake; without one, a typical distance."""
    rows = result.images
    found = {at: example for at in showing_order(result) if (example := outcomes.best_example(result, rows[at]))}
    if not found:
        return None
    if terms.is_bounded(result):
        return max(found, key=lambda at: (not found[at].white_box, found[at].confidence or 0))
    return median_low((example.distance, at) for at, example in found.items())[1]


def card(result: Result, row: Row, size: Size) -> Card:
    outcome, example, large = outcomes.outcome(row), outcomes.best_example(result, row), size == "large"
    original = sampled(result.picture(row["original"])) if size else None
    uri = None if original is None else data_uri(original, large=large)
    views = [View("Original", uri, answer_name(result, row["clean_answer"]), "" if example else outcome)]
    numbers: dict[str, float | None] = {"label": row["label"]}
    line, change, details = _without_example(result, row), None, _details(result, row)
    if example:
        line = _cost(result, row, example)
        numbers |= {"answer": example.answer, "distance": round(example.distance, 5)}
        numbers["queries"] = outcomes.queries_to_break(row) if row["status"] == "broken" else None
        if original is not None:
            pixels = sampled(result.picture(example.file))
            difference, gain = amplify(original, pixels)
            uri = data_uri(pixels, large=large)
            change = View(
                "Change",
                data_uri(difference, large=large, is_change=True),
                f"{'amplified' if gain >= 1 else 'scaled'} ×{gain:.3g}",
            )
            numbers["ssim"] = round(float(ssim(original[None], pixels[None])[0]), 4)
            details.insert(1, Detail("Similarity", f"{numbers['ssim']:.3f} (SSIM, which is 1 for equal images)"))
        views.append(View("Example", uri, example_answer(result, example), "broken"))
    return Card(
        id=clipped(row["id"], LONGEST_ID),
        statuses={outcome: terms.outcome_name(outcome)},
        tone=outcome,
        numbers=numbers,
        views=views,
        extra=change,
        line=line,
        file=clipped(example.file if example else row["original"], LONGEST_ID),
        details=details,
        exact=original is not None and is_exact(original.shape, large=large),
    )


def answer_name(result: Result, index: int | None) -> str:
    return "no answer" if index is None else clipped(result.class_name(index))


def example_answer(result: Result, example: Example) -> str:
    confidence = "" if example.confidence is None else f" · {percent(example.confidence)} sure"
    return answer_name(result, example.answer) + confidence


def file_detail(name: str, path: str) -> Detail:
    return Detail(name, clipped(path, LONGEST_ID), is_file=True)


def _without_example(result: Result, row: Row) -> str:
    if row["status"] == "misclassified":
        return f"should be {answer_name(result, row['label'])}"
    return counted(row["queries"], "query", "queries")


def _cost(result: Result, row: Row, example: Example) -> str:
    norm = result.data["threat"]["norm"]
    size = f"{NORMS[norm]} {distance(example.distance, norm)}"
    if row["status"] != "broken":
        return size
    if example.white_box:
        return f"{size} with the weights, {distance(row['distance'], norm)} by queries"
    return f"{size} · {counted(int(outcomes.queries_to_break(row)), 'query', 'queries')}"


def _details(result: Result, row: Row) -> list[Detail]:
    norm, details = result.data["threat"]["norm"], [Detail("Class", answer_name(result, row["label"]))]
    if row["target"] is not None:
        details.append(Detail("Target", answer_name(result, row["target"])))
    if row["status"] == "broken":
        meaning = terms.STAGES.get(row["stage"])
        details.append(Detail("Found by stage", clipped(row["stage"]) + (f": {lowered(meaning)}" if meaning else "")))
    details.append(file_detail("Original", row["original"]))
    for example in outcomes.examples(row):
        name = f"White-box example, at {distance(example.distance, norm)}" if example.white_box else "Example"
        details.append(file_detail(name, example.file))
    if row.get("upload"):
        details.append(file_detail("The file that was sent", row["upload"]))
    return details


def _spread(rows: list[Row], order: list[int]) -> list[int]:
    """Any first part of this order spans the classes and outcomes, and is mostly examples."""
    in_class: Counter[tuple[str, int | None]] = Counter()
    in_outcome: Counter[str] = Counter()

    def turn_of_class(at: int) -> int:
        group = outcomes.outcome(rows[at]), rows[at]["label"]
        in_class[group] += 1
        return in_class[group]

    def turn_of_outcome(at: int) -> int:
        outcome = outcomes.outcome(rows[at])
        in_outcome[outcome] += 1 if outcome in outcomes.FOOLED else _EXAMPLES_PER_OTHER
        return in_outcome[outcome]

    return sorted(sorted(order, key=turn_of_class), key=turn_of_outcome)
