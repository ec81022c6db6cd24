"""Writes `result.json` and the pictures from what the journal and the judge hold."""

import json
import platform
import time
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from feint.answers import ABSTAINED, INVALID
from feint.auditing.pictures import save_examples, save_originals
from feint.auditing.plan import Plan
from feint.auditing.preflight import Baseline
from feint.auditing.reference import add_reference
from feint.oracle import Journal
from feint.report import write_run_reports
from feint.report.comparison import against_baseline
from feint.runs import FORMAT, Result, RunFolder, picture_name
from feint.runs.gate import gate_record
from feint.runs.summary import summarise
from feint.service import Judge
from feint.store import write_atomically


def write_result(
    plan: Plan,
    baseline: Baseline,
    folder: RunFolder,
    journal: Journal,
    judge: Judge,
    stopped: str,
    failure: str | None = None,
) -> Result:
    rows = _rows(plan, baseline, journal, judge, model_failed=stopped == "model")
    save_examples(plan, folder, judge, rows)
    summary = summarise(rows, labelled=plan.images.labels is not None)
    seconds = journal.notes("progress").get("seconds", 0) + time.monotonic() - plan.started
    journal.note("progress", {"seconds": seconds})
    data = {
        "format": FORMAT,
        "complete": stopped not in ("model", "interrupt") and not summary["untried"] and not summary["error"],
        "stopped": stopped,
        "failure": failure,
        "summary": summary,
        "queries": _queries(plan, journal),
        **_setting(plan, baseline, journal),
        "run": {
            "command": plan.command,
            "call": plan.call,
            "seed": int(plan.seed),
            "sample_seed": int(plan.sample_seed),
            "report_images": bool(plan.report_images),
            "seconds": round(seconds, 2),
            "versions": _versions(),
        },
        "surrogates": list(journal.notes("surrogates").values()),
        "curves": {name: list(points.values()) for name, points in journal.sections("curve:").items()},
        "images": rows,
    }
    add_reference(data, plan, folder)
    save_originals(plan, folder, rows)
    data |= _decisions(plan, Result(folder.path, data))
    write_atomically(folder.result, json.dumps(data, indent=1).encode())
    result = Result.load(folder.path)
    write_run_reports(result, pictures=plan.report_images)
    return result


def _decisions(plan: Plan, result: Result) -> dict[str, Any]:
    earlier = plan.earlier_run
    return {
        "gate": None if plan.fail_under is None else gate_record(result, plan.fail_under, plan.gate),
        "baseline": earlier and {"path": str(earlier.path), **against_baseline(result, earlier).as_json()},
    }


def _rows(plan: Plan, baseline: Baseline, journal: Journal, judge: Judge, model_failed: bool) -> list[dict[str, Any]]:
    charges, extra_fields = journal.charges(), journal.sections("field:")
    skipped, attacked = baseline.skipped, baseline.attacked

    def status(index: int) -> str:
        if skipped[index]:
            return "skipped"
        if not baseline.answered[index]:
            return "untried"
        if not attacked[index]:
            return "error" if baseline.clean.labels[index] == INVALID else "misclassified"
        if index in judge.successes:
            return "broken"
        # An example that could not be confirmed in time is no proof of robustness either.
        if judge.errors[index] or index in judge.unconfirmed or model_failed:
            return "error"
        return "held" if judge.tried[index] else "untried"

    rows = []
    for index, image_id in enumerate(plan.images.ids):
        success, clean_answer = judge.successes.get(index), int(baseline.clean.labels[index])
        row = {
            "id": image_id,
            "label": int(baseline.labels[index]) if baseline.labels[index] >= 0 else None,
            "target": int(baseline.goals[index]) if baseline.threat.targeted else None,
            "status": status(index),
            "queries": charges.get(index, 0),
            "clean_answer": clean_answer if clean_answer >= 0 else None,
            "answer": success and success.answer,
            "confidence": success and success.confidence,
            "distance": success and success.levels / baseline.threat.constraint.unit,
            "stage": success and success.stage,
            "queries_to_break": success and success.own_queries,
            "total_at_break": success and success.total_queries,
            "original": f"original/{picture_name(image_id)}",
            "file": success and f"adversarial/{picture_name(image_id)}",
        }
        # An attack's own fields never replace the judge's.
        rows.append(row | {name: values.get(str(index)) for name, values in extra_fields.items() if name not in row})
    return rows


def _queries(plan: Plan, journal: Journal) -> dict[str, Any]:
    stages = journal.stages()
    return {
        "budget": int(plan.budget),
        "total": sum(count.reserved for count in stages.values()),
        "uncertain": sum(count.reserved - count.answered for count in stages.values()),
        "retried": sum(count.retried for count in stages.values()),
        "declined": journal.answers_with(ABSTAINED),
        "by_stage": {stage: count.reserved for stage, count in stages.items() if count.reserved},
    }


def _setting(plan: Plan, baseline: Baseline, journal: Journal) -> dict[str, Any]:
    """Who attacked what, with which means."""
    threat, random = baseline.threat, bool(journal.notes("model").get("random"))
    return {
        "threat": {
            "norm": threat.norm,
            "eps": threat.eps,
            "bound": plan.bound,
            "target": None if plan.goal is None else str(plan.goal),
            "access": threat.access,
            "mask_share": None if threat.mask is None else float(threat.mask.mean()),
            "mask_digest": threat.mask_digest,
            "pipeline": str(plan.path.pipeline) or None,
            "upload": plan.upload,
        },
        "attack": plan.attack.described(),
        "attacker": {
            "pool": len(plan.pool) if plan.pool else 0,
            "pool_labels": bool(plan.pool and plan.pool.labels is not None),
            "surrogates": [name for name, _ in plan.surrogates],
            "pretrained": [],
            **journal.notes("attacker"),
        },
        "model": {
            "name": plan.target.name,
            "digest": plan.target.digest,
            "output": journal.notes("output").get("kind"),
            "classes": baseline.classes,
            "class_names": plan.class_names,
            "class_numbers": baseline.class_numbers,
            "threshold": plan.model_options.threshold,
            "flat_share": baseline.flat_share,
            "random": random,
            "recognised": journal.notes("resume").get("recognised", True),
            "confirm": {"k": plan.confirm[0], "n": plan.confirm[1]} if random else None,
        },
        "data": {
            "name": plan.images_name,
            "digest": plan.images.digest(),
            "shape": plan.images.shape,
            "view": plan.path.copies and str(plan.path.copies.view),
            "fit": {key: value for key, value in asdict(plan.target.fit).items() if key not in ("channels", "size")},
            "labelled": plan.images.labels is not None,
        },
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in ("feint", "numpy", "onnxruntime", "onnxruntime-gpu", "torch"):
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
