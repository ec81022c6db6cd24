"""Options as users write them, turned into values. Little is imported, so that a mistake is refused at once."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast

from feint.bounds import COUNTED
from feint.errors import InputError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def default_bound(norm: str) -> str:
    if norm in ("l2", *COUNTED):
        raise InputError(f"--norm {norm} needs --eps: a usual bound depends on the image size, so there is no default")
    return "8/255"


def check_counts(*, budget: int | None, limit: int | None, seed: int, batch_size: int | None = None) -> None:
    counts = (("--budget", budget, 1), ("--limit", limit, 1), ("--seed", seed, 0), ("--batch-size", batch_size, 1))
    for option, value, least in counts:
        if value is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{option} is a whole number from {least}, not {value!r}")


def parse_confirm(confirm: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d?)/([1-9]\d?)", str(confirm))
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--confirm is k/n, such as 4/5, with k at most n and n under 100, not {confirm!r}")
    return int(match[1]), int(match[2])


def parse_threshold(threshold: float) -> float:
    if not 0 < threshold < 1:
        raise InputError(f"--threshold is a probability between 0 and 1, not {threshold!r}")
    return float(threshold)


def parse_duration(duration: float | str | None) -> float:
    if duration is None:
        return math.inf
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", str(duration))
    if not match:
        raise InputError(f"--max-time is a duration such as 90s, 10m or 2h, not {duration!r}")
    return float(match[1]) * _SECONDS[match[2]]


def parse_access(access: str | None) -> Literal["label", "scores"] | None:
    if access not in (None, "label", "scores"):
        raise InputError(f"--access is label or scores, not {access!r}")
    return cast(Literal["label", "scores"] | None, access)


def parse_layout(layout: str | None) -> Literal["nchw", "nhwc", "flat"] | None:
    if layout not in (None, "nchw", "nhwc", "flat"):
        raise InputError(f"--layout is nchw, nhwc or flat, not {layout!r}")
    return cast(Literal["nchw", "nhwc", "flat"] | None, layout)


def parse_channel_order(order: str | None) -> Literal["rgb", "bgr"] | None:
    if order is not None and str(order).lower() not in ("rgb", "bgr"):
        raise InputError(f"--channel-order is rgb or bgr, not {order!r}")
    return cast(Literal["rgb", "bgr"] | None, order and order.lower())


def parse_size(size: int | str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[x×]([1-9]\d{0,3}))?", str(size))
    if not match:
        raise InputError(f"--size is a side such as 224, or height by width such as 128x188, not {size!r}")
    return int(match[1]), int(match[2] or match[1])


def parse_channels(option: str, values: str | Sequence[float] | None) -> tuple[float, ...] | None:
    if values is None:
        return None
    import numpy as np

    try:
        numbers = np.asarray(values.split(",") if isinstance(values, str) else values, float).ravel()
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) not in (1, 3) or not np.isfinite(numbers).all() or (option == "--std" and not numbers.all()):
        raise InputError(f"{option} is one number, or three as R,G,B, and a deviation is not 0; got {values!r}")
    return tuple(numbers.tolist())


def parse_feeding(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say how a model is fed and read, as `ModelOptions` takes them."""
    return {
        "layout": parse_layout(given["layout"]),
        "scale": given["scale"],
        "mean": parse_channels("--mean", given["mean"]),
        "std": parse_channels("--std", given["std"]),
        "channel_order": parse_channel_order(given["channel_order"]),
        "output": given["output"],
        "threshold": parse_threshold(0.5 if given["threshold"] is None else given["threshold"]),
    }


def parse_classes(classes: int | str | Path | Sequence[str] | None) -> tuple[int | None, tuple[str, ...] | None]:
    """The number of classes, and their names if given."""
    if classes is None:
        return None, None
    names = None
    if isinstance(classes, int | Integral) or (isinstance(classes, str) and classes.isdecimal()):
        count = int(classes)
    else:
        from feint.images.class_lists import read_class_list

        names = tuple(read_class_list(Path(classes)) if isinstance(classes, str | Path) else map(str, classes))
        count = len(names)
    if count < 2:
        raise InputError(f"--classes must give at least 2 classes, not {count}")
    return count, names


def saved_identity(out: str | Path | None) -> dict[str, Any] | None:
    """Of the run that is being resumed."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads(Path(out, "run.json").read_bytes())  # type: ignore[arg-type]
        return None if saved["refused"] else dict(saved["identity"])
    return None


def name_of(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else type(source).__name__
