"""A folder saved by transformers, with the preprocessing and class names of its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForImageClassification
from transformers.utils import logging

from feint.errors import InputError
from feint.images import Fit
from feint.images.libraries import describe
from feint.targets.feed import Feed
from feint.targets.network import Network

_LOCAL_AND_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
_PROBE_SIDE = 256


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model(pixel_values=images).logits


def load_transformers(name: str, folder: Path, config: dict[str, Any]) -> Network:
    if not (folder / "preprocessor_config.json").is_file():
        raise InputError(f"{name} has no preprocessor_config.json, so its preprocessing is unknown")
    if not config.get("transformers_weights", ".safetensors").endswith((".safetensors", ".safetensors.index.json")):
        raise InputError(f"{name} points to pickled weights, which feint does not load")
    with _quiet():
        # A config may name an attention kernel on the Hub, which is remote code too.
        model, loading = AutoModelForImageClassification.from_pretrained(
            folder, use_safetensors=True, attn_implementation="eager", output_loading_info=True, **_LOCAL_AND_NO_CODE
        )
        processor = AutoImageProcessor.from_pretrained(folder, **_LOCAL_AND_NO_CODE)
    if missing := sorted(key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise InputError(f"{name} has no weights for {missing[0]}, so it is no trained image classifier")

    channels = 1 if getattr(model.config, "num_channels", 3) == 1 else 3
    size, feed = _probe(processor, channels)
    fit = _read_fit(processor, channels, size)
    names = [str(label) for _, label in sorted(model.config.id2label.items())]
    named = len(names) > 1 and names != [f"LABEL_{number}" for number in range(len(names))]
    return Network(
        name,
        _Logits(model).eval(),
        fit,
        feed,
        names if named else None,
        width=len(names),
        code=repr((fit, feed, feed.channel_order == "bgr")).encode(),
        multi_label=model.config.problem_type == "multi_label_classification" and len(names) > 1,
    )


def _probe(processor: Any, channels: int) -> tuple[tuple[int, int], Feed]:
    """Processors normalise in many ways, so see what this one makes of plain black, white and red."""
    mode = "L" if channels == 1 else "RGB"
    plain = [Image.new(mode, (_PROBE_SIDE, _PROBE_SIDE), colour) for colour in ("black", "white", "red")]
    values = processor(plain, return_tensors="pt")["pixel_values"].double().numpy()
    height, width = values.shape[2:]
    black, white, red = values[:, :, height // 2, width // 2]
    std = 1 / (white - black)
    takes_bgr = bool(np.argmax((red - black) * std))
    order = slice(None, None, -1 if takes_bgr else 1)
    mean, std = (tuple(numbers[order].round(6).tolist()) for numbers in (-black * std, std))
    return (height, width), Feed(mean=mean, std=std, channel_order="bgr" if takes_bgr else "rgb")


def _read_fit(processor: Any, channels: int, size: tuple[int, int]) -> Fit:
    resized = {key: side for key, side in dict(processor.size or {}).items() if side}
    share = size[0] / resized.get("shortest_edge", resized.get("height", size[0]))
    squash = "shortest_edge" not in resized
    if crop_share := getattr(processor, "crop_pct", None):
        # ConvNeXt's processor, which ResNets share, stops cropping at 384 px.
        squash = squash or ("ConvNext" in type(processor).__name__ and size[0] >= 384)
        share = 1 if squash else crop_share
    interpolation = Image.Resampling(getattr(processor, "resample", Image.Resampling.BILINEAR)).name.lower()
    mode = "L" if channels == 1 else "RGB"
    settings = {"class": type(processor).__name__, "config": json.loads(processor.to_json_string()), "mode": mode}
    return Fit(channels, size, True, min(1.0, share), interpolation, squash, describe("transformers", settings))


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
