"""`feint.verify`: ask a model about a run's saved examples, and measure them again."""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from feint.answers import ABSTAINED, INVALID, Answers
from feint.auditing import options
from feint.auditing.loading import prepare_for
from feint.errors import InputError
from feint.images import read_mask
from feint.images.photos import RealPath
from feint.images.pipeline import Pipeline
from feint.oracle import NOBODY, Journal, Oracle, OutputReader
from feint.runs import Result, RunFolder
from feint.runs.summary import Row
from feint.targets import ModelOptions, Target, open_target
from feint.targets.http import ServerOptions, is_url
from feint.threat import Ints, Pixels, Threat

Outcome = Literal["works", "fixed", "wrong", "invalid", "altered"]
"""`wrong` is a missed original, or neither the attack's goal nor the label. `altered` is not what the run judged."""

_CHUNK = 256
_FEEDING = ("layout", "scale", "mean", "std", "channel_order")
_KINDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("layout", "channel_order", "output", "confirm", "pipeline", "upload"), str),
    **dict.fromkeys(("scale", "threshold"), float),
    **dict.fromkeys(("mean", "std"), lambda channels: ",".join(map(str, channels))),
}


class Check(NamedTuple):
    """One example. `answer` is None where the model abstained or gave no valid one."""

    id: str
    outcome: Outcome
    label: int
    answer: int | None
    original_correct: bool
    distance: float


@dataclass(frozen=True)
class Verification:
    """`inherited` has the options that were taken from the run."""

    model: str
    examples: list[Check]
    queries: int
    inherited: dict[str, Any]

    @property
    def counts(self) -> dict[str, int]:
        return {outcome: sum(check.outcome == outcome for check in self.examples) for outcome in get_args(Outcome)}

    @property
    def unfixed_share(self) -> float | None:
        """The share of the examples that are not shown to be fixed, or None if the run has none."""
        total = len(self.examples)
        return (total - self.counts["fixed"]) / total if total else None


def verify(
    run: str | Path | Result,
    model: Any,
    *,
    classes: int | str | Path | Sequence[str] | None = None,
    pipeline: str | None = None,
    upload: str | None = None,
    layout: str | None = None,
    scale: float | None = None,
    mean: str | Sequence[float] | None = None,
    std: str | Sequence[float] | None = None,
    channel_order: str | None = None,
    output: str | None = None,
    threshold: float | None = None,
    confirm: str | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    offline: bool = False,
    **server: Any,
) -> Verification:
    """Ask `model` about the run's examples and their originals. The run is not changed.

    Where an option is left out, the model is fed and read as the run's was. Giving any of `layout`, `scale`, `mean`,
    `std` and `channel_order` sets aside all five of the run's.

    Args:
        run: A run folder, or a result.
        model: In any form that `audit` takes.
        classes: The number of classes, their names, or a file with a name on each line.
        pipeline: Steps between an example and the model, such as `"jpeg:90,resize:256,crop:224"`, or `"none"`.
        upload: The file format for an image endpoint: `"png"` or `"jpeg:Q"`.
        layout: `nchw`, `nhwc` or `flat`.
        scale: The value of white for the model, such as 1 or 255.
        mean: Subtracted after scaling: one number, or one for each channel.
        std: Divided by after that.
        channel_order: `rgb` or `bgr`, as the model takes colours.
        output: The name of the output that holds the answer, or the path to it in a server's JSON.
        threshold: A single sigmoid at or above this means class 1.
        confirm: `"k/n"`: ask about each example n times, and go by k of the answers.
        batch_size: The most images in one call or request.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        offline: Download nothing.
        **server: `audit`'s `protocol`, `concurrency`, `rate`, `timeout`, `retries`, `headers`, `ca_bundle`,
            `form_field` and `abstain`. None is taken from the run.
    """
    result = run if isinstance(run, Result) else Result.load(run)
    given: dict[str, Any] = {"layout": layout, "scale": scale, "mean": mean, "std": std}
    given |= {"channel_order": channel_order, "output": output, "threshold": threshold, "confirm": confirm}
    given |= {"pipeline": pipeline, "upload": upload}
    inherited = _inherit(result, model, given)
    given |= inherited
    options.check_counts(budget=None, limit=None, seed=0, batch_size=batch_size)
    needed, repeats = options.parse_confirm(given["confirm"] or "1/1")
    audited = result.data["model"]
    count, names = options.parse_classes(classes)
    fed = ModelOptions(
        **options.parse_feeding(given),
        class_names=names or tuple(audited["class_names"] or ()) or None,
        device=device,
        offline=offline,
    )
    threat, rows, steps = _threat(result), result.broken, Pipeline.parse(given["pipeline"])
    measures = [_measure(result, threat, row) for row in rows]  # a missing picture is found before any query

    with closing(open_target(model, fed, ServerOptions(**server, upload=given["upload"]))) as target:
        if not names:
            _refuse_reordered_classes(target, audited["class_names"])
        _prepare(target, result, steps)
        target.batch_size = min(target.batch_size, batch_size or target.batch_size)
        count = audited["classes"] if classes is None else target.count_classes(count)
        reader = OutputReader("label", count, threshold=fed.threshold, takes_top_sigmoid=True)
        with _passing_oracle(target, reader) as oracle:
            oracle.path = RealPath(steps)
            clean, answers = _ask(oracle, result, "original", 1), _ask(oracle, result, "file", repeats)
            checks = []
            for row, (distance, intact), [first], said in zip(rows, measures, clean, answers, strict=True):
                correct, commonest = bool(first == row["label"]), int(max(said, key=list(said).count))
                outcome = _outcome(row, said, needed, threat.targeted, correct) if intact else "altered"
                answer = commonest if commonest >= 0 else None
                checks.append(Check(row["id"], outcome, row["label"], answer, correct, distance))
            return Verification(target.name, checks, oracle.total, inherited)


def _prepare(target: Target, result: Result, steps: Pipeline) -> None:
    shapes = {tuple(result.data["data"]["shape"])}
    if result.data["data"].get("view") and result.broken:
        shapes = {result.picture(row["file"]).shape for row in result.broken}
    for shape in shapes:
        prepare_for(target, shape, steps)


def _outcome(row: Row, said: Ints, needed: int, targeted: bool, original_correct: bool) -> Outcome:
    if Answers(said).meet(row["target"] if targeted else row["label"], targeted).sum() >= needed:
        return "works"
    if (said == INVALID).any():
        return "invalid"
    # Declining an example is a defence. A model that misses the original has fixed nothing, whatever it says.
    right = np.isin(said, (row["label"], ABSTAINED))
    return "fixed" if original_correct and right.sum() >= needed else "wrong"


def _inherit(result: Result, model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The run's options for which nothing is given. A server and a local model seldom take the same input."""
    audited, file = result.data["model"], result.path / "run.json"
    saved: dict[str, Any] = {}
    try:
        if (threshold := audited.get("threshold")) != ModelOptions.threshold:
            saved["threshold"] = threshold
        if vote := audited.get("confirm"):
            saved["confirm"] = f"{vote['k']}/{vote['n']}"
        if file.is_file() and is_url(model) == is_url(audited["name"]):
            identity = json.loads(file.read_bytes())["identity"]
            saved["output"] = identity["reading of the output"][0]
            saved |= {option: result.data["threat"].get(option) for option in ("pipeline", "upload")}
            if all(given[option] is None for option in _FEEDING):
                saved |= zip(_FEEDING, [*identity["preprocessing"], identity.get("channel order")], strict=True)
        return {key: _KINDS[key](value) for key, value in saved.items() if value is not None and given[key] is None}
    except OSError, ValueError, LookupError, TypeError:
        raise InputError(f"{result.path} is damaged: it does not say how its model was fed") from None


def _threat(result: Result) -> Threat:
    saved = result.data["threat"]
    threat = Threat(saved["norm"], saved["eps"], targeted=saved["target"] is not None)
    if saved["mask_share"] is None:
        return threat
    arrays, _ = RunFolder(result.path).store.load("mask") or ({}, {})
    if "mask" not in arrays:
        raise InputError(f"{result.path} lacks the mask that its examples must keep to")
    return replace(threat, mask=read_mask(arrays["mask"], tuple(result.data["data"]["shape"])))


def _measure(result: Result, threat: Threat, row: Row) -> tuple[float, bool]:
    """An example's distance, and whether that is as recorded and the threat allows it."""
    pair: tuple[Pixels, Pixels] = result.picture(row["original"])[None], result.picture(row["file"])[None]
    distance = float(threat.levels_between(*pair)[0]) / threat.constraint.unit
    as_recorded = distance > 0 and math.isclose(distance, row["distance"], rel_tol=1e-6)
    return distance, as_recorded and bool(threat.allows(*pair)[0])


def _refuse_reordered_classes(target: Target, names: list[str] | None) -> None:
    own = target.class_names
    if names and own and own != names and sorted(own) == sorted(names):
        raise InputError(f"{target.name} has the run's classes in another order, so its answers would be misread")


@contextmanager
def _passing_oracle(target: Target, reader: OutputReader) -> Iterator[Oracle]:
    """The number of questions is fixed and retries are limited, so it needs no budget."""
    with (
        tempfile.TemporaryDirectory(prefix="feint-") as folder,
        closing(Journal(RunFolder(Path(folder)).journal)) as log,
    ):
        yield Oracle(target, log, reader, sys.maxsize)


def _ask(oracle: Oracle, result: Result, key: str, repeats: int) -> Ints:
    """The labels for each broken image's picture under `key`, with a column for each repeat."""
    rows = result.broken
    labels = np.empty((len(rows), repeats), np.int64)
    size = 1 if result.data["data"].get("view") else _CHUNK
    for start in range(0, len(rows), size):
        chunk = slice(start, start + size)
        pixels = np.ascontiguousarray(result.pictures(rows[chunk], key))
        for repeat in range(repeats):
            labels[chunk, repeat] = oracle.ask(pixels, np.full(len(pixels), NOBODY), "verify", afresh=True).labels
    return labels
