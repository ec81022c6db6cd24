"""`feint.craft`: examples for new images from what a run learnt, with no queries."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feint.attacks import Attack, Batch, build_attack
from feint.attacks.registry import upgraded_settings
from feint.auditing.goals import resolve_goals
from feint.auditing.loading import Reader, read_photos
from feint.errors import InputError
from feint.images import Fit, ImageSet, read_images
from feint.images.photos import RealPath, WorkingCopies
from feint.images.pipeline import Pipeline
from feint.runs import Result, RunFolder, picture_name, refuse_out_inside, write_pngs
from feint.threat import Pixels, Threat


def craft(
    run: str | Path | Result,
    images: Any,
    labels: Any = None,
    *,
    out: str | Path | None = None,
    target: str | int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Pixels:
    """Return unconfirmed examples as uint8 NHWC, and save them as `out/ID.png`.

    They keep to the run's bound and mask. Where the run kept photographs at their own sizes, so do the files, and the
    array has their working copies.

    Args:
        run: A run folder or result whose attack learnt surrogates or a generator.
        images: New images, in any form that `audit` takes.
        labels: Their classes, or the path of a label table.
        out: The folder for the PNGs. Files that are already there are never replaced.
        target: Replaces the target of a targeted run.
        settings: Changes to those of the attack's settings that act after training.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    refuse_out_inside(out, images)
    result = run if isinstance(run, Result) else Result.load(run)
    attack = _attack_of(result, settings or {})
    store, saved, model = RunFolder(result.path).store, result.data["threat"], result.data["model"]
    if target is not None and saved["target"] is None:
        raise InputError(f"{result.path} is untargeted, so it cannot craft towards a --target")
    goal = saved["target"] if target is None else target
    threat = replace(Threat.parse(saved["norm"], saved["bound"], targeted=goal is not None), access=saved["access"])
    if mask := store.load("mask"):
        threat = replace(threat, mask=mask[0]["mask"])
    cases, path = _read_like_the_run(partial(read_images, images, labels, class_names=model["class_names"]), result)
    files = [] if out is None else [Path(out) / picture_name(image_id) for image_id in cases.ids]
    if taken := next((file for file in files if file.exists()), None):
        raise InputError(f"{taken} exists already; choose another --out")

    if cases.labels is None and goal == "next":
        raise InputError("the run's target is the class after each label, so these images need labels or a --target")
    if cases.labels is not None and cases.labels.max() >= model["classes"]:
        raise InputError(f"the images have class {cases.labels.max()}, but the model has {model['classes']} classes")
    known = np.zeros(len(cases), np.int64) if cases.labels is None else cases.labels
    goals = resolve_goals(
        goal, known, cases.targets, model["classes"], model["class_names"], model.get("class_numbers")
    )
    batch = Batch(cases.pixels, None if cases.labels is None and goal is None else goals)
    attack.check_threat(threat)
    examples = attack.craft(store, threat, batch, device)
    write_pngs((file, path.example(examples[at], at)) for at, file in enumerate(files))
    return examples.transpose(0, 2, 3, 1)


def _read_like_the_run(reader: Reader, result: Result) -> tuple[ImageSet, RealPath]:
    data = result.data["data"]
    channels, height, width = data["shape"]
    if not data.get("view"):
        return reader(fit=Fit(channels, (height, width), **data["fit"])), RealPath()
    (cases, photos), view = read_photos(reader, channels), Pipeline.parse(data["view"])
    if {view.size_after(size) for size in photos.sizes} != {(height, width)}:
        raise InputError(f"the run's steps, {view}, do not bring these images to {height}×{width}")
    copies = WorkingCopies(photos, view)
    return replace(cases, pixels=copies.pixels), RealPath(copies=copies)


def _attack_of(result: Result, changes: Mapping[str, Any]) -> Attack:
    name = result.data["attack"]["name"]
    settings = upgraded_settings(name, result.data["attack"]["settings"])
    attack = build_attack(name, {**settings, **changes})
    if fixed := next((key for key in changes if key not in attack.crafting_settings), None):
        free = ", ".join(attack.crafting_settings) or "none"
        raise InputError(f"the setting {fixed} had its effect in training; those of {name} that can change are: {free}")
    return attack
