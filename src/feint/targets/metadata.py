"""What a model's file says about its input and its classes, in the keys that exporters write."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feint.errors import InputError
from feint.images import Fit
from feint.images.class_lists import names_in, parse_literal
from feint.targets.feed import Feed
from feint.threat import WHITE

# ONNX's standard values of Image.NominalPixelRange, as scale, mean and deviation.
_RANGES: dict[str, tuple[float, tuple[float] | None, tuple[float] | None]] = {
    "nominalrange_0_255": (WHITE, None, None),
    "normalized_0_1": (1, None, None),
    "normalized_1_1": (1, (0.5,), (0.5,)),
    "nominalrange_16_235": (235 - 16, (-16,), None),
}
_NAME_KEYS = ("names", "class_names", "id2label", "labels", "classes")
_CUSTOM_VISION = "customvision.preprocess."


@dataclass(frozen=True)
class Metadata:
    model: str
    properties: Mapping[str, Any]
    """By lower-case key. A value may still be the text of a number, list or mapping."""

    @classmethod
    def read(cls, model: str, properties: Mapping[str, Any]) -> Metadata:
        metadata = cls(model, {key.lower(): value for key, value in properties.items()})
        if "imgsz" in metadata.properties and (task := properties.get("task", "classify")) != "classify":
            raise InputError(f"{model} was exported for the task {task!r}, but feint audits classifiers")
        return metadata

    def feed(self, plain: Feed, *, scale_is_given: bool = False) -> Feed:
        """`plain` is what the input's type and shape alone suggest."""
        is_bgr = str(self.properties.get("image.bitmappixelformat")).lower().startswith("bgr")
        feed = replace(plain, channel_order="bgr" if is_bgr else "rgb")
        if plain.whole_pixels:
            return feed
        written = str(self.properties.get("image.nominalpixelrange", "normalized_0_1"))
        if written.lower() not in _RANGES and not scale_is_given:
            raise InputError(f"{self.model} declares the unknown pixel range {written!r}; give it with --scale")
        scale, mean, std = _RANGES["normalized_0_1" if scale_is_given else written.lower()]
        own_mean, own_std = (self._numbers(f"{_CUSTOM_VISION}normalize{part}") for part in ("mean", "std"))
        if any(own_mean) or set(own_std) - {1}:
            return replace(feed, scale=scale, mean=own_mean or None, std=own_std or None)
        return replace(feed, scale=scale, mean=mean, std=std)

    def fit(self, plain: Fit) -> Fit:
        """Ultralytics and Custom Vision both scale the shorter side and crop the centre."""
        if sides := [int(side) for side in self._numbers("imgsz")]:
            return replace(plain, size=plain.size or (sides[0], sides[-1]), resize=True)
        if plain.size and any(key.startswith(_CUSTOM_VISION) for key in self.properties):
            scaled = max(plain.size[0], *self._numbers(f"{_CUSTOM_VISION}targetheight"), 0)
            stretched = self.properties.get(f"{_CUSTOM_VISION}resizemethod") == "Stretch"
            return replace(plain, resize=True, crop_share=plain.size[0] / scaled, squash=stretched)
        return plain

    def class_names(self, classes: int | None) -> list[str] | None:
        """The keys are no standard, so a list that does not fit the output is about something else."""
        found = (names_in(parse_literal(self.properties.get(key))) for key in _NAME_KEYS)
        return next((names for names in found if names and len(names) == max(2, classes or len(names))), None)

    def _numbers(self, key: str) -> tuple[float, ...]:
        with suppress(TypeError, ValueError):
            numbers = np.array(parse_literal(self.properties.get(key)), float).ravel()
            if np.isfinite(numbers).all():
                return tuple(numbers.tolist())
        return ()
