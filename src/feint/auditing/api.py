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

import numpy as np

from feint.attacks import Attack, build_attack
from feint.auditing import options
from feint.auditing.conduct import conduct
from feint.auditing.plan import QUERIES_PER_IMAGE, Plan
from feint.auditing.preview import preview
from feint.images import ImageSet, read_images
from feint.runs import Result, RunFolder
from feint.targets import ModelOptions, Target, open_surrogate, open_target
from feint.targets.http import Remote, ServerOptions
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
    confirm: str = "4/5",
    batch_size: int | None = None,
    protocol: str | None = None,
    concurrency: int = ServerOptions.concurrency,
    rate: float | None = None,
    timeout: float = ServerOptions.timeout,
    retries: int = ServerOptions.retries,
    headers: Mapping[str, str] | None = None,
    ca_bundle: str | Path | None = None,
    form_field: str | None = None,
    abstain: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    dry_run: bool = False,
    report_images: bool = True,
    progress: bool = True,
    command: str | None = None,
) -> Result:
    """Attack `model` on `images` and return the result. The options are those of `feint audit`.

    With `out`, the run is kept there and the same call resumes it. Without, it lasts as long as the result.
    `headers` maps a header's name to the environment variable that holds its value.
    With `dry_run`, nothing is sent or written, and the result's `data` is the plan.
    """
    started = time.monotonic()
    options.check_counts(budget=budget, limit=limit, seed=seed, batch_size=batch_size)
    repeats = options.parse_confirm(confirm)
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
        threshold=options.parse_threshold(threshold),
        class_names=class_names,
        device=device,
        offline=offline,
    )
    server = ServerOptions(protocol, concurrency, rate, timeout, retries, headers or {}, ca_bundle, form_field, abstain)

    with closing(open_target(model, model_options, server)) as audited:
        names = list(class_names) if class_names else audited.class_names
        cases = read_images(images, labels, fit=audited.fit, class_names=names, limit=limit, seed=seed)
        cases = _share_class_names(audited, cases, names or cases.class_names)
        audited.prepare(cases.shape)
        audited.batch_size = min(audited.batch_size, batch_size or audited.batch_size)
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
            confirm=repeats,
            progress=progress,
            report_images=report_images,
        )
        plan.check()
        return Result(Path(out or ""), preview(plan)) if dry_run else _run(plan, out)


def _share_class_names(target: Target, cases: ImageSet, names: list[str] | None) -> ImageSet:
    """A server may answer with names. Where it always does, two classes of one name are one class."""
    if not names or not isinstance(target, Remote):
        return cases
    target.class_names = names
    if not target.answers_by_name or cases.labels is None or cases.labels.max() >= len(names):
        return cases
    _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
    return replace(cases, labels=first[inverse][cases.labels])


def _run(plan: Plan, out: str | Path | None) -> Result:
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="feint-") if out is None else out))
    keeper: object = folder
    try:
        with folder.claim(plan.identity()):
            keeper = result = conduct(plan, folder)
        return result
    finally:
        if out is None:
            weakref.finalize(keeper, shutil.rmtree, folder.path, ignore_errors=True)
