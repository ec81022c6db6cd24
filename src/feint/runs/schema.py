"""The parts of `result.json` that readers rely on. A run may come from someone else, so they are checked.

A field with a default is one that earlier releases did not write.
"""

from collections import Counter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from feint.runs.summary import STATUSES
from feint.threat import Norm

_LARGEST = 10**15

# The bounds also keep out NaN and the infinities, which cannot be drawn or divided.
_Number = Annotated[float, Meta(gt=-_LARGEST, lt=_LARGEST)]
_Amount = Annotated[float, Meta(ge=0, lt=_LARGEST)]
_Count = Annotated[int, Meta(ge=0, lt=_LARGEST)]
_Side = Annotated[int, Meta(gt=0, lt=_LARGEST)]
_Interval = tuple[_Amount, _Amount] | None


class _Summary(Struct):
    images: _Count
    attacked: _Count
    broken: _Count
    held: _Count
    misclassified: _Count
    skipped: _Count
    untried: _Count
    error: _Count
    clean_accuracy: _Amount | None
    clean_accuracy_interval: _Interval
    success_rate: _Amount | None
    success_rate_interval: _Interval
    robust_accuracy: _Amount | None
    robust_accuracy_interval: _Interval
    median_distance: _Amount | None


class _Queries(Struct):
    budget: _Count
    total: _Count
    uncertain: _Count
    by_stage: dict[str, _Count]
    declined: _Count = 0


class _Threat(Struct):
    norm: Norm
    access: Literal["label", "scores"]
    eps: _Amount | None
    bound: str
    target: str | None
    mask_share: _Amount | None
    pipeline: str | None = None
    upload: str | None = None


class _Attack(Struct):
    name: str
    settings: dict[str, Any]


class _Attacker(Struct):
    pool: _Count
    surrogates: list[str]
    pretrained: list[str]


class _Model(Struct):
    name: str
    digest: str | None
    classes: _Count
    class_names: list[str] | None
    class_numbers: list[_Count] | None = None
    recognised: bool = True


class _Data(Struct):
    name: str
    digest: str
    shape: tuple[Literal[1, 3], _Side, _Side]
    labelled: bool
    view: str | None = None


class _Run(Struct):
    command: str | None
    seed: int
    seconds: _Amount
    call: str | None = None
    sample_seed: int = 0
    report_images: bool = True


class _Point(Struct):
    step: _Number
    queries: _Count


class _Decision(Struct):
    outcome: Literal["passed", "failed", "inconclusive"]
    passed: bool
    reason: str


class _Gate(_Decision):
    fail_under: _Amount
    mode: Literal["worst", "stated"]
    settling_budget: _Count | None


class _Baseline(_Decision):
    path: str


class _WhiteBox(Struct):
    robust_accuracy: _Amount | None
    robust_accuracy_interval: _Interval
    success_rate: _Amount | None
    broken: _Count
    median_distance: _Amount | None
    only_by_queries: _Count
    complete: bool
    attack: str
    seconds: _Amount


class _Row(Struct):
    id: str
    status: Literal["broken", "held", "misclassified", "skipped", "untried", "error"]
    queries: _Count
    original: str
    label: _Count | None
    target: _Count | None
    clean_answer: _Count | None
    answer: _Count | None
    distance: _Amount | None
    confidence: _Amount | None
    file: str | None
    stage: str | None
    queries_to_break: _Count | None = None
    total_at_break: _Count | None = None
    upload: str | None = None
    white_box_file: str | None = None
    white_box_distance: _Amount | None = None
    white_box_answer: _Count | None = None


class _Result(Struct):
    complete: bool
    stopped: str
    summary: _Summary
    queries: _Queries
    threat: _Threat
    attack: _Attack
    attacker: _Attacker
    model: _Model
    data: _Data
    run: _Run
    surrogates: list[dict[str, Any]]
    curves: dict[str, list[_Point]]
    images: list[_Row]
    failure: str | None = None
    gate: _Gate | None = None
    baseline: _Baseline | None = None
    white_box: _WhiteBox | None = None
    white_box_absent: str | None = None


def is_number(value: Any) -> bool:
    """For the values that an attack adds, which may be anything."""
    return type(value) in (int, float) and abs(value) < _LARGEST


def find_fault(data: dict[str, Any]) -> str | None:
    """What is wrong with the first field that is missing or of the wrong kind."""
    try:
        result = msgspec.convert(data, _Result)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        return str(error)
    counts = Counter[str](row.status for row in result.images)
    if result.summary.images != len(result.images) or any(getattr(result.summary, s) != counts[s] for s in STATUSES):
        return "The counts differ from the rows - at `$.summary`"
    if result.summary.images > result.summary.skipped and result.summary.robust_accuracy is None:
        return "Expected a share - at `$.summary.robust_accuracy`"
    of_example = ["label", "answer", "distance", "file", "total_at_break", *["target"] * bool(result.threat.target)]
    for index, row in enumerate(result.images):
        needed = of_example * (row.status == "broken") + ["label", "white_box_distance"] * bool(row.white_box_file)
        if missing := [key for key in needed if getattr(row, key) is None]:
            return f"An example needs a value - at `$.images[{index}].{missing[0]}`"
    return None
