"""Resizing and cropping by a hub model's own library. `Fit.library` describes it, so that a run can record it."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from feint.errors import InputError

# What a processor does after resizing and cropping, which the target does instead.
_ONLY_GEOMETRY = {"do_rescale": False, "do_normalize": False, "include_top": False}


def describe(library: str, settings: dict[str, Any]) -> str:
    return json.dumps({"name": library, "settings": settings}, sort_keys=True)


def resize_as(description: str, image: Image.Image) -> Image.Image:
    planes = np.asarray(_load(description)(image), np.float32).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))


@lru_cache(maxsize=4)
def _load(description: str) -> Callable[[Image.Image], Any]:
    try:
        library = json.loads(description)
        return {"timm": _timm, "transformers": _transformers}[library["name"]](library["settings"])
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"cannot resize images as the model's library does: {error!r}") from error


def _timm(settings: dict[str, Any]) -> Callable[[Image.Image], Any]:
    from timm.data import create_transform

    mode = "L" if settings["input_size"][0] == 1 else "RGB"
    transform = create_transform(**settings | {"input_size": tuple(settings["input_size"])}, normalize=False)
    return lambda image: transform(image.convert(mode))


def _transformers(settings: dict[str, Any]) -> Callable[[Image.Image], Any]:
    import torch
    import transformers

    kind = getattr(transformers, settings["class"])
    if not issubclass(kind, transformers.image_processing_utils.BaseImageProcessor):
        raise TypeError(f"{settings['class']} is no image processor")
    config = settings["config"]
    processor = kind.from_dict(config | {key: value for key, value in _ONLY_GEOMETRY.items() if key in config})

    def process(image: Image.Image) -> Any:
        return processor(image.convert(settings["mode"]), return_tensors="pt")["pixel_values"][0]

    gives_bgr = bool(process(Image.new("RGB", (256, 256), "red")).mean((1, 2), dtype=torch.float32).argmax())
    return (lambda image: process(image).flip(0)) if gives_bgr else process
