"""`feint.audit`: options in, a result out."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from feint.attacks import Attack, build_attack
from feint.auditing import options
from feint.auditing.conduct import conduct
from feint.auditing.plan import QUERIES_PER_IMAGE, Plan
from feint.images import read_images
from feint.report import write_run_reports
from feint.runs import Result, RunFolder
from feint.targets import ModelOptions, open_surrogate, open_target
from feint.threat import Threat


def audit(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    out: str | Path | None = None,
    attack: str | Attack = "auto",
    settings: Mapping[str, Any] | None = None,
    norm: str = "linf",
    eps: float | str | None = None,
    target: str | int | None = None,
    access: str | None = None,
    mask: Any = None,
    budget: int | None = None,
    max_time: float | str | None = None,
    pool: Any = None,
    pool_labels: Any = None,
    surrogates: Sequence[Any] = (),
    offline: bool = False,
    classes: int | str | Path | Sequence[str] | None = None,
    layout: str | None = None,
    scale: float | None = None,
    mean: str | Sequence[float] | None = None,
    std: str | Sequence[float] | None = None,
    size: int | str | None = None,
    output: str | None = None,
    threshold: float = 0.5,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    report_images: bool = True,
    progress: bool = True,
    command: str | None = None,
) -> Result:
    """Attack `model` on `images` and return the result. The options are those of `feint audit`.

    With `out`, the run is kept there and the same call resumes it. Without, it lasts as long as the result.
    """
    started = time.monotonic()
    options.check_counts(budget=budget, limit=limit, seed=seed)
    deadline = started + options.parse_duration(max_time)
    bound = options.default_bound(norm) if eps is None else eps
    threat = Threat.parse(norm, bound, targeted=target is not None)
    wanted_access = options.parse_access(access)
    chosen = build_attack(attack, settings or {})
    chosen.check(threat, access=wanted_access, pool=pool is not None, surrogates=bool(surrogates))
    class_count, class_names = options.parse_classes(classes)
    model_options = ModelOptions(
        layout=options.parse_layout(layout),
        scale=scale,
        mean=options.parse_channels("--mean", mean),
        std=options.parse_channels("--std", std),
        size=options.parse_size(size),
        output=output,
        threshold=threshold,
        class_names=class_names,
        device=device,
        offline=offline,
    )

    with closing(open_target(model, model_options)) as audited:
        names = list(class_names) if class_names else audited.class_names
        cases = read_images(images, labels, fit=audited.fit, class_names=names, limit=limit, seed=seed)
        audited.prepare(cases.shape)
        like_cases = replace(audited.fit, channels=cases.shape[0], size=cases.shape[1:])
        plan = Plan(
            target=audited,
            model_options=model_options,
            images=cases,
            images_name=options.name_of(images),
            pool=None if pool is None else read_images(pool, pool_labels, fit=like_cases, class_names=names),
            surrogates=[open_surrogate(given, cases.shape, model_options) for given in surrogates],
            threat=replace(threat, mask=options.read_mask(mask, cases.shape)),
            bound=str(bound),
            goal=target,
            access="scores" if chosen.needs.scores else wanted_access,
            attack=chosen,
            classes=class_count or (len(names) if names else None),
            class_names=names or cases.class_names,
            budget=QUERIES_PER_IMAGE * len(cases) if budget is None else budget,
            deadline=deadline,
            seed=seed,
            command=command,
            started=started,
        )
        plan.check()
        return _run(plan, out, progress=progress, report_images=report_images)


def _run(plan: Plan, out: str | Path | None, *, progress: bool, report_images: bool) -> Result:
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="feint-") if out is None else out))
    keeper: object = folder
    try:
        with folder.claim(plan.identity()):
            keeper = result = conduct(plan, folder, progress=progress)
            write_run_reports(result, pictures=report_images)
        return result
    finally:
        if out is None:
            weakref.finalize(keeper, shutil.rmtree, folder.path, ignore_errors=True)
