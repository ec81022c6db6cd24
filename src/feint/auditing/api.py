"""`feint.audit`: options in, a result out."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feint import ranks
from feint.auditing import options
from feint.bounds import parse_bound
from feint.devices import check_device

if TYPE_CHECKING:
    from feint.attacks import Attack
    from feint.runs import Result


def audit(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    out: str | Path | None = None,
    attack: "str | Attack" = "auto",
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
    concurrency: int = 16,
    rate: float | None = None,
    timeout: float = 60,
    retries: int = 8,
    headers: Mapping[str, str] | None = None,
    ca_bundle: str | Path | None = None,
    form_field: str | None = None,
    abstain: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    distributed: bool = False,
    dry_run: bool = False,
    report_images: bool = True,
    progress: bool = True,
    command: str | None = None,
) -> "Result":
    """Attack `model` on `images` and return the result. The options are those of `feint audit`.

    With `out`, the run is kept there and the same call resumes it. Without, it lasts as long as the result.
    `headers` maps a header's name to the environment variable that holds its value.
    With `distributed`, every process that torchrun started makes the same call, and gets the same result.
    With `dry_run`, nothing is sent or written, and the result's `data` is the plan.
    """
    started = time.monotonic()
    options.check_counts(budget=budget, limit=limit, seed=seed, batch_size=batch_size)
    repeats = options.parse_confirm(confirm)
    deadline = started + options.parse_duration(max_time)
    bound = options.default_bound(norm) if eps is None else eps
    parse_bound(norm, bound)
    check_device(device)
    wanted_access = options.parse_access(access)
    class_count, class_names = options.parse_classes(classes)
    feeding: dict[str, Any] = {
        "layout": options.parse_layout(layout),
        "mean": options.parse_channels("--mean", mean),
        "std": options.parse_channels("--std", std),
        "size": options.parse_size(size),
        "threshold": options.parse_threshold(threshold),
    }

    # Imported only now, so that a mistake in the options above is refused at once.
    from feint.attacks import build_attack
    from feint.auditing import crew
    from feint.auditing.plan import QUERIES_PER_IMAGE, Plan, share_class_names
    from feint.images import read_images, read_mask
    from feint.targets import ModelOptions, open_surrogate, open_target
    from feint.targets.http import ServerOptions
    from feint.threat import Threat

    threat = Threat.parse(norm, bound, targeted=target is not None)
    chosen = build_attack(attack, settings or {})
    chosen.check(threat, access=wanted_access, pool=pool is not None, surrogates=bool(surrogates))
    model_options = ModelOptions(
        **feeding,
        scale=scale,
        output=output,
        class_names=class_names,
        device=device,
        offline=offline,
    )
    server = ServerOptions(protocol, concurrency, rate, timeout, retries, headers or {}, ca_bundle, form_field, abstain)

    def lead() -> "Result":
        with closing(open_target(model, model_options, server)) as audited:
            names = list(class_names) if class_names else audited.class_names
            cases = read_images(images, labels, fit=audited.fit, class_names=names, limit=limit, seed=seed)
            cases = share_class_names(audited, cases, names or cases.class_names)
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
                threat=replace(threat, mask=read_mask(mask, cases.shape)),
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
            from feint.auditing.conduct import conduct
            from feint.auditing.preview import preview
            from feint.runs import Result

            return Result(Path(out or ""), preview(plan)) if dry_run else conduct(crew.briefed(plan), out)

    if not distributed:
        return lead()
    with ranks.joined():
        return crew.follow(model, model_options, surrogates, chosen) if ranks.rank() else crew.lead(lead)
