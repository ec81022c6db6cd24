"""The white-box reference within a run: when it is taken, where it is kept, and its part of `result.json`."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from feint.auditing.plan import Plan
from feint.auditing.preflight import Baseline
from feint.auditing.progress import display
from feint.errors import FeintError, OutOfTime
from feint.oracle import OutputReader
from feint.runs import RunFolder, picture_name, write_pngs
from feint.runs.summary import Row, is_correct, summarise
from feint.targets import Target
from feint.targets.failures import cause_of
from feint.targets.function import FunctionTarget
from feint.targets.local import LocalTarget
from feint.targets.shared import SharedTarget
from feint.threat import Pixels
from feint.whitebox.findings import Finding, Findings
from feint.whitebox.stages import NAME

_PICTURES = "white_box"
_SECONDS_BETWEEN_SAVES = 10


def take_reference(
    plan: Plan, baseline: Baseline, folder: RunFolder, reader: OutputReader, *, broken: Collection[int], random: bool
) -> None:
    """Carry the reference on until it is complete or the plan's time is up.

    `broken` holds the images that queries broke, and `random` is whether the model's answers vary.
    """
    target, attacked = _own(plan.target), np.flatnonzero(baseline.attacked).tolist()
    if _why_no_gradients(target):
        return
    findings = Findings.load(_findings_file(folder), plan.threat)
    if not findings.next_stage(attacked, broken) or time.monotonic() >= plan.deadline:
        return
    keeper, findings.absent = _Keeper(findings, folder, plan), None
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with display(*columns, enabled=plan.progress) as progress:
        task = progress.add_task("white-box reference")

        def tick() -> None:
            if time.monotonic() >= plan.deadline:
                raise OutOfTime
            keeper.save_if_due()
            progress.update(task, description=f"white-box reference: {len(keeper)} of {len(attacked)} broken")

        from feint.whitebox.suite import Suite

        repeats = plan.confirm if random else (1, 1)
        task_of = baseline.threat, plan.images.pixels, baseline.labels, baseline.goals, attacked
        suite = Suite(
            *task_of, plan.path, plan.remaining_steps, reader, repeats, int(plan.seed), findings, keeper.unsaved
        )
        try:
            with suppress(OutOfTime):
                suite.run(target, broken, tick)  # type: ignore[arg-type]
        except OSError:
            raise
        except Exception as error:
            # The queries are paid for, so whatever the user's network raises here must not cost them their result.
            cause = str(error) if isinstance(error, FeintError) else f"taking gradients failed ({cause_of(error)})"
            if len(keeper) or any(finding.done for finding in findings.images.values()):
                logging.getLogger(__name__).warning("The white-box reference stopped early: %s.", cause)
            else:
                findings.absent = _absent(cause)
        finally:
            keeper.save()


def add_reference(data: dict[str, Any], plan: Plan, folder: RunFolder) -> None:
    """Add `white_box`, `white_box_absent` and the rows' keys to a result. What an earlier call found always counts."""
    rows, findings = data["images"], Findings.load(_findings_file(folder), plan.threat)
    wanted, unit = plan.white_box, plan.threat.constraint.unit
    for image, row in enumerate(rows):
        finding = findings.images.get(image, Finding())
        row["white_box_file"] = finding.levels and f"{_PICTURES}/{picture_name(row['id'])}"
        row["white_box_distance"], row["white_box_answer"] = finding.levels and finding.levels / unit, finding.answer
    cause = _why_no_gradients(_own(plan.target))
    absent = _absent(cause) if cause else findings.absent
    if not (absent or wanted or findings.images):
        absent = "The white-box reference was skipped, as --no-white-box asks."
    data["white_box"], data["white_box_absent"] = None if absent else _figures(rows, findings, wanted), absent


def _figures(rows: list[Row], findings: Findings, wanted: bool) -> dict[str, Any]:
    attacked = [image for image, row in enumerate(rows) if is_correct(row) and row["status"] != "skipped"]
    broken = {image for image in attacked if rows[image]["status"] == "broken"}
    # New successes of the queries ask for more descents, but not of a reference that was turned off.
    unfinished = {image for image in attacked if findings.next_stage([image], broken if wanted else ())}

    def worst_case(image: int, row: Row) -> Row:
        distance = min(row["distance"] or math.inf, row["white_box_distance"] or math.inf)
        if distance < math.inf:
            return row | {"status": "broken", "distance": distance}
        # An image that the queries never reached has held if it has been through the reference.
        tried = row["status"] == "untried" and is_correct(row) and image not in unfinished
        return row | {"status": "held"} if tried else row

    summary = summarise([worst_case(image, row) for image, row in enumerate(rows)])
    return {
        **{key: summary[key] for key in ("robust_accuracy", "robust_accuracy_interval", "success_rate", "broken")},
        "median_distance": summary["median_distance"],
        "only_by_queries": sum(not rows[image]["white_box_file"] for image in broken - unfinished),
        "complete": not unfinished,
        "attack": NAME,
        "seconds": round(findings.seconds, 2),
    }


class _Keeper:
    """Writes new examples, and then the findings that point to them. Its length is the number of examples."""

    def __init__(self, findings: Findings, folder: RunFolder, plan: Plan) -> None:
        self._findings, self._folder, self._ids, self._path = findings, folder, plan.images.ids, plan.path
        self._saved = {image for image, finding in findings.images.items() if finding.levels}
        self._saved_at = time.monotonic()
        self.unsaved: dict[int, Pixels] = {}

    def __len__(self) -> int:
        return len(self._saved) + sum(image not in self._saved for image in self.unsaved)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        pictures = self._folder.path / _PICTURES
        write_pngs(
            (pictures / picture_name(self._ids[image]), self._path.example(pixels, image))
            for image, pixels in self.unsaved.items()
        )
        self._saved.update(self.unsaved)
        self.unsaved.clear()
        self._findings.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()
        self._findings.save(_findings_file(self._folder))


def _findings_file(folder: RunFolder) -> Path:
    return folder.path / "white_box.json"


def _own(target: Target) -> Target:
    return target.own if isinstance(target, SharedTarget) else target


def _why_no_gradients(target: Target) -> str | None:
    if isinstance(target, FunctionTarget):
        return "a callable gives no gradients, unlike a torch module or an ONNX file"
    if not isinstance(target, LocalTarget):
        return "a server gives no gradients"
    # By name, since importing these classes would load torch and onnxruntime.
    return None if type(target).__name__ in ("OnnxTarget", "TorchTarget") else f"{target.name} gives no gradients"


def _absent(cause: str) -> str:
    return f"No white-box reference was possible: {cause}."
