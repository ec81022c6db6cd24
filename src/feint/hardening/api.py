"""`feint.harden`: options in, a more robust model and the proof out."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feint import ranks
from feint.auditing import options
from feint.bounds import parse_bound
from feint.devices import check_device
from feint.errors import InputError

if TYPE_CHECKING:
    from feint.hardening.job import Hardening


def harden(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    out: str | Path,
    eps: float | str,
    norm: str = "linf",
    clean_share: float = 0.1,
    effort: float = 1.0,
    test: Any = None,
    test_labels: Any = None,
    limit: int | None = None,
    max_time: float | str | None = None,
    seed: int = 0,
    classes: int | str | Path | Sequence[str] | None = None,
    layout: str | None = None,
    scale: float | None = None,
    mean: str | Sequence[float] | None = None,
    std: str | Sequence[float] | None = None,
    channel_order: str | None = None,
    size: int | str | None = None,
    output: str | None = None,
    threshold: float = 0.5,
    device: str = "auto",
    offline: bool = False,
    distributed: bool = False,
    report_images: bool = True,
    progress: bool = True,
) -> "Hardening":
    """Fine-tune a copy of `model` by adversarial training, and audit it beside the original.

    Args:
        model: An ONNX, `.pt2` or TorchScript file, a hub model or a torch module, as `audit` takes them.
        images: Labelled training images, in any form that `audit` takes.
        labels: Their classes, or the path of a label table, where the images do not have them.
        out: The folder for the new model and the audits. The same call resumes it.
        eps: The bound to train for, on [0, 1], as a number or a fraction such as `"2/255"`.
        norm: `linf` or `l2`.
        clean_share: The share of each batch that is not attacked. More keeps more clean accuracy, and less robustness.
        effort: A factor on the length of training.
        test: Labelled images for the two audits. The default is a part of `images` that training never sees.
        test_labels: Their classes, or the path of a label table.
        limit: Use a uniform sample of this many of `images`.
        max_time: Seconds, or a duration such as `"10m"`, after which to stop. The same call carries on.
        seed: Seeds the split, the training and the audits.

        classes: The number of classes, their names, or a file with a name on each line.
        layout: `nchw`, `nhwc` or `flat`, where the model does not tell.
        scale: The value of white for the model, such as 1 or 255.
        mean: Subtracted after scaling: one number, or one for each channel.
        std: Divided by after that.
        channel_order: `rgb` or `bgr`, as the model takes colours.
        size: A side, or `"HxW"`, to resize and crop the images to.
        output: The name of the output that holds the answer.
        threshold: A single sigmoid at or above this means class 1.

        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        offline: Download nothing.
        distributed: Every process that torchrun started makes the same call, and gets the same result.
        report_images: Show pictures in the reports.
        progress: Show progress bars in a terminal or a notebook.

    Raises:
        InputError: An option, a file or the model cannot be used as given.
    """
    arguments, deadline = dict(locals()), time.monotonic() + options.parse_duration(max_time)
    if norm not in ("linf", "l2") or parse_bound(norm, eps) is None:
        raise InputError("hardening needs --norm linf or l2, and a number for --eps")
    if not (isinstance(clean_share, Real) and 0 <= clean_share <= 0.9):
        raise InputError(f"--clean-share is from 0 to 0.9, not {clean_share!r}")
    if not (isinstance(effort, Real) and 0 < effort < math.inf):
        raise InputError(f"--effort is a number above 0, not {effort!r}")
    options.check_counts(budget=None, limit=limit, seed=seed)
    check_device(device)
    feeding = options.parse_feeding(arguments)
    fed_size, class_names = options.parse_size(size), options.parse_classes(classes)[1]

    from feint.hardening.job import Job, Recipe
    from feint.runs import refuse_out_inside
    from feint.targets import ModelOptions

    refuse_out_inside(out, images, test)
    model_options = ModelOptions(**feeding, size=fed_size, class_names=class_names, device=device, offline=offline)
    recipe = Recipe(norm, str(eps), float(clean_share), float(effort), int(seed))
    with ranks.joined() if distributed else nullcontext():
        job = Job(model, model_options, recipe, Path(out), deadline, progress=progress, pictures=report_images)
        return job.run((images, labels), None if test is None else (test, test_labels), limit)
