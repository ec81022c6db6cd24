"""Python collections of images: lists, and data sets in the style of torch or Hugging Face."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feint.errors import InputError
from feint.images.arrays import array_to_picture, is_array
from feint.images.columns import IMAGE, find_class_columns, find_column
from feint.images.imageset import ImageSet
from feint.images.pictures import Picture
from feint.images.request import Request, row_ids
from feint.images.stacking import stack_pictures


def read_dataset(dataset: Any, request: Request) -> ImageSet:
    """An item is an image, a tuple of an image and its label, or a mapping with `image`, `label` and `target`."""
    _check_indexable(dataset)
    rows, names = request.sample(len(dataset)), _own_class_names(dataset)
    given = request.pick_labels(None, rows, len(dataset), names)
    own_labels, own_targets = [], []

    def name(at: int) -> str:
        return f"item {rows[at]} of {request.name}"

    def pictures() -> Iterator[Picture]:
        for at, row in enumerate(rows.tolist()):
            image, label, target = _split_item(dataset[row], name(at))
            own_labels.append(label)
            own_targets.append(target)
            yield _as_picture(image, name(at))

    pixels = stack_pictures(pictures(), len(rows), name, request)
    every = np.arange(len(rows))
    labels = request.pick(own_labels, every, len(rows), names, name) if request.labels is None else given
    targets = request.pick(own_targets, every, len(rows), names, name)
    return ImageSet(pixels, row_ids(rows), labels, targets, None if request.class_names else names)


def _check_indexable(dataset: Any) -> None:
    kind = type(dataset).__name__
    if isinstance(dataset, Mapping):
        raise InputError(f"the images are a {kind} of {', '.join(map(str, list(dataset)[:6]))}; pass one of those")
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        remedy = "pass its .dataset" if hasattr(dataset, "dataset") else "pass a path, an array, a list or a data set"
        raise InputError(f"images cannot be picked by number from a {kind}; {remedy}")


def _own_class_names(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        names = getattr(features.get(find_class_columns(features)[0]), "names", None)
    elif hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _own_class_names(dataset.dataset)
    else:
        names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple):
        return None
    return [", ".join(name) if isinstance(name, tuple) else str(name) for name in names]


def _split_item(item: Any, name: str) -> tuple[Any, Any, Any]:
    if isinstance(item, Mapping) and "bytes" not in item:
        if (image := find_column(item, IMAGE)) is None:
            raise InputError(f"{name} has no `image`, only {', '.join(map(str, item))}")
        label, target = find_class_columns(item)
        return item[image], item.get(label), item.get(target)
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None, None
    return item, None, None


def _as_picture(image: Any, name: str) -> Picture:
    if isinstance(image, Mapping):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image | bytes):
        return image
    if is_array(image):
        return array_to_picture(image, name)
    raise InputError(f"{name} is a {type(image).__name__}, not a PIL image, an array, a tensor or a path")
