"""`feint.audit`: options in, a result out."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feint import ranks
from feint.auditing import options
from feint.bounds import parse_bound
from feint.devices import check_device
from feint.errors import InputError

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
    pipeline: str | None = None,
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
    channel_order: str | None = None,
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
    upload: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    sample_seed: int | None = None,
    white_box: bool = True,
    fail_under: float | None = None,
    gate: str = "worst",
    baseline: "str | Path | Result | None" = None,
    device: str = "auto",
    distributed: bool = False,
    dry_run: bool = False,
    report_images: bool = True,
    progress: bool = True,
    command: str | None = None,
) -> "Result":
    """Attack `model` on `images`, as `feint audit` does, and return the result.

    Args:
        model: A torch module, a callable that takes float32 NCHW in [0, 1], or a name that the command takes:
            `x.onnx`, `x.pt2`, `timm:NAME`, `hf:OWNER/NAME`, a URL or `file.py:NAME`.
        images: An array, a tensor or a data set, or the path of a folder or of a Parquet, idx or NumPy file.
        labels: Their classes, or the path of a label table. Without any, the model's clean answers stand in.
        out: The run folder, which the same call resumes. Without one, the run lasts as long as the result.

        attack: A name from `feint attacks`, or an `Attack` of your own.
        settings: Changes to a named attack's settings.
        norm: `linf`, `l2`, `l0` (a few pixels) or `patch` (one square).
        eps: The bound on [0, 1], as a number or a fraction such as `"8/255"` (the default under `linf`). Under `l0`
            it is the number of pixels, and under `patch` the side. `"min"` looks for the smallest distance,
            and `"none"` takes the first success at any distance.
        target: `"next"`, `"column"`, or a class by number or name. The default is any wrong class.
        access: `label` or `scores`. The default is all that the model returns.
        mask: A picture or a height × width array. Only its light or true pixels may change.
        pipeline: Steps between the attacker's image and the model, such as `"jpeg:90,resize:256,crop:224"`.
        budget: The total of queries, clean ones and checks included. The default is 200 for each image.
        max_time: Seconds, or a duration such as `"10m"`, after which to stop with a run that can be resumed.
        pool: Other images that the attacker may learn from, in any form that `images` takes.
        pool_labels: Their classes, if the attacker knows them.
        surrogates: Models that the attacker already has. They must give gradients.
        offline: Download nothing.

        classes: The number of classes, their names, or a file with a name on each line.
        layout: `nchw`, `nhwc` or `flat`, where the model does not tell.
        scale: The value of white for the model, such as 1 or 255.
        mean: Subtracted after scaling: one number, or one for each channel.
        std: Divided by after that.
        channel_order: `rgb` or `bgr`, as the model takes colours. `mean` and `std` stay in R, G, B order.
        size: A side, or `"HxW"`, to resize and crop the images to.
        output: The name of the output that holds the answer, or the path to it in a server's JSON.
        threshold: A single sigmoid at or above this means class 1.
        confirm: `"k/n"`: a success on a random model must fool it in k of n repeats.
        batch_size: The most images in one call or request.

        protocol: A server's protocol, where its URL does not tell.
        concurrency: The most requests at once.
        rate: The most requests a second.
        timeout: Seconds to wait for a reply.
        retries: How often a failed request is sent again.
        headers: Maps a header's name to the environment variable that holds its value.
        ca_bundle: A PEM file of the authorities to trust.
        form_field: Upload each image as this field of a form.
        abstain: The label with which a server declines an image.
        upload: The file format for an image endpoint: `"png"`, or `"jpeg:90"` for that quality.

        limit: Audit a uniform sample of this many images.
        seed: Seeds the attack.
        sample_seed: Seeds the sample. The default is `seed`.
        white_box: Also attack feint's own copy of the model with its gradients, where it has them.
        fail_under: The least robust accuracy that passes. The decision is `result.data["gate"]`, and
            `result.passed` says whether it passed.
        gate: `worst` holds the model to all that is known or foreseen, and `stated` only to this attacker and budget.
        baseline: An earlier release's run on the same images. `result.passed` is false if this model is
            significantly less robust.

        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        distributed: Every process that torchrun started makes the same call, and gets the same result.
        dry_run: Send and write nothing. The result's `data` is the plan.
        report_images: Show pictures in the report.
        progress: Show progress bars in a terminal or a notebook.
        command: The command line to record, for a program that wraps this call.

    Raises:
        InputError: An option, a file or the model cannot be used as given.
        ModelError: The model stopped working. With `out`, the same call carries on.
    """
    arguments, started = dict(locals()), time.monotonic()
    _check_gate(fail_under, gate)
    if sample_seed is not None and not (isinstance(sample_seed, Integral) and sample_seed >= 0):
        raise InputError(f"--sample-seed is a whole number from 0, not {sample_seed!r}")
    sample_seed = seed if sample_seed is None else sample_seed
    options.check_counts(budget=budget, limit=limit, seed=seed, batch_size=batch_size)
    repeats = options.parse_confirm(confirm)
    deadline = started + options.parse_duration(max_time)
    bound = options.default_bound(norm) if eps is None else eps
    parse_bound(norm, bound)
    check_device(device)
    wanted_access = options.parse_access(access)
    class_count, class_names = options.parse_classes(classes)
    wanted_size = options.parse_size(size)
    feeding = options.parse_feeding(arguments)

    # Imported only now, so that a mistake in the options above is refused at once.
    from feint.attacks import build_attack
    from feint.auditing import distributed as across_ranks
    from feint.auditing.call import written_call
    from feint.auditing.loading import Sizing, prepare_for, read_pool
    from feint.auditing.plan import Plan, share_class_names, surrogate_digest
    from feint.images import read_images, read_mask
    from feint.images.photos import RealPath
    from feint.images.pipeline import Pipeline
    from feint.runs import Result, refuse_out_inside
    from feint.runs.gate import QUERIES_PER_IMAGE
    from feint.targets import ModelOptions, open_surrogate, open_target
    from feint.targets.http import ServerOptions
    from feint.threat import Threat

    threat = Threat.parse(norm, bound, targeted=target is not None)
    steps = Pipeline.parse(pipeline)
    chosen = build_attack(attack, settings or {})
    chosen.check(threat, access=wanted_access, pool=pool is not None, surrogates=bool(surrogates))
    model_options = ModelOptions(
        **feeding,
        size=None if steps.geometry else wanted_size,
        class_names=class_names,
        device=device,
        offline=offline,
    )
    server = ServerOptions(
        protocol, concurrency, rate, timeout, retries, headers or {}, ca_bundle, form_field, abstain, upload
    )

    def lead() -> "Result":
        refuse_out_inside(out, images, pool)
        earlier_run = baseline if baseline is None or isinstance(baseline, Result) else Result.load(baseline)
        if earlier_run and out is not None and earlier_run.path.resolve() == Path(out).resolve():
            raise InputError("--baseline is an earlier release's run, so it cannot be --out itself")
        with closing(open_target(model, model_options, server)) as audited:
            sizing = Sizing.of(audited, wanted_size, steps, threat, mask is not None, options.saved_identity(out))
            names, tag = audited.audited_names, audited.choice.tag
            read = partial(read_images, class_names=names, tag=tag)
            cases, copies = sizing.read(partial(read, images, labels, limit=limit, seed=sample_seed))
            if not tag:
                cases = share_class_names(audited, cases, names or cases.class_names)
            seen = prepare_for(audited, cases.shape, steps.compression if copies else steps)
            audited.batch_size = min(audited.batch_size, batch_size or audited.batch_size)
            others, pool_photos = None, None
            if pool is not None:
                others, pool_photos = read_pool(
                    partial(read, pool, pool_labels, labels_matter=False), cases, sizing.fit, copies
                )
            opened = [open_surrogate(given, seen, model_options) for given in surrogates]
            plan = Plan(
                target=audited,
                model_options=model_options,
                images=cases,
                images_name=options.name_of(images),
                path=RealPath(steps, copies),
                jpeg_quality=server.jpeg_quality,
                pool=others,
                pool_photos=pool_photos,
                surrogates=opened,
                surrogate_digests=[
                    surrogate_digest(given, own[1]) for given, own in zip(surrogates, opened, strict=True)
                ],
                threat=replace(threat, mask=read_mask(mask, cases.shape)),
                bound=str(bound),
                goal=target,
                access="scores" if chosen.needs.scores else wanted_access,
                attack=chosen,
                classes=audited.count_classes(class_count),
                class_names=names or cases.class_names,
                budget=QUERIES_PER_IMAGE * len(cases) if budget is None else budget,
                deadline=deadline,
                seed=seed,
                sample_seed=sample_seed,
                command=command,
                call=None if command else written_call(audit, arguments),
                started=started,
                confirm=repeats,
                progress=progress,
                report_images=report_images,
                white_box=white_box,
                fail_under=None if fail_under is None else float(fail_under),
                gate="stated" if gate == "stated" else "worst",
                earlier_run=earlier_run,
            )
            plan.check()
            from feint.auditing.preview import preview
            from feint.auditing.run import run_audit

            return Result(Path(out or ""), preview(plan)) if dry_run else run_audit(across_ranks.briefed(plan), out)

    if not distributed:
        return lead()
    with ranks.joined():
        if ranks.rank():
            return across_ranks.follow(model, model_options, surrogates, chosen)
        return across_ranks.lead(lead)


def _check_gate(fail_under: float | None, gate: str) -> None:
    if fail_under is not None and not (isinstance(fail_under, Real) and 0 <= float(fail_under) <= 1):
        raise InputError(f"--fail-under is a share from 0 to 1, such as 0.6, not {fail_under!r}")
    if gate not in ("worst", "stated"):
        raise InputError(f"--gate is worst or stated, not {gate!r}")
    if gate == "stated" and fail_under is None:
        raise InputError("--gate says how to judge --fail-under, so it needs that option too")
