"""A folder saved by timm, with the preprocessing and class names of its weights."""

from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

from feint.errors import InputError
from feint.images import Fit
from feint.images.libraries import describe
from feint.targets.feed import Feed
from feint.targets.network import Network


def load_timm(name: str, folder: Path) -> Network:
    # Left to search the folder, timm before 1.1 unpickles whichever checkpoint it finds.
    weights = {"source": "", "file": str(folder / "model.safetensors"), "custom_load": False}
    module = timm.create_model(f"local-dir:{folder}", pretrained=True, pretrained_cfg_overlay=weights).eval()
    if not module.num_classes:
        raise InputError(f"{name} is a backbone without a classifier")
    data = resolve_model_data_config(module)
    channels, height, width = data["input_size"]
    fit = Fit(
        channels,
        (height, width),
        resize=True,
        crop_share=data["crop_pct"],
        interpolation=data["interpolation"],
        squash=data["crop_mode"] == "squash",
        library=describe("timm", data),
    )
    feed = Feed(mean=tuple(data["mean"]), std=tuple(data["std"]))
    return Network(name, module, fit, feed, _class_names(module), code=repr((fit, feed)).encode())


def _class_names(module: Any) -> list[str] | None:
    """As timm's own inference does, a model that names no classes is taken for ImageNet's if their number fits."""
    if names := module.pretrained_cfg.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    subset = infer_imagenet_subset(module)
    return list(ImageNetInfo(subset).label_descriptions()) if subset else None
