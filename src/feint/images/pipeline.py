"""The steps between the attacker's image and the model, with torchvision's meaning."""

import io
import re
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from feint.errors import InputError
from feint.images.pictures import to_image
from feint.threat import Pixels

Size = tuple[int, int]
"""Height and width."""
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow has them."""

LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in grey, for Pillow and JPEG alike."""
_STEP = re.compile(r"(jpeg):(100|[1-9]\d?)|(resize|crop):([1-9]\d{0,3})(?:[x×]([1-9]\d{0,3}))?")
_MOST_STEPS = 16
_MOST_PIXELS = 2**26


class Step(NamedTuple):
    """`jpeg` has a quality. `resize` has the shorter side and `crop` a square's, or else a height and a width."""

    kind: str
    numbers: tuple[int, ...]

    def size_after(self, size: Size) -> Size:
        if self.kind == "jpeg":
            return size
        if self.kind == "crop" or len(self.numbers) == 2:
            return self.numbers[0], self.numbers[-1]
        height, width = (self.numbers[0] * side // min(size) for side in size)
        return height, width

    def box(self, size: Size) -> Box:
        """What a crop keeps. It reaches outside an image that is too small, which is then padded with black."""
        height, width = self.size_after(size)
        top, left = (
            round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (size[0] - height, size[1] - width)
        )
        return left, top, left + width, top + height

    def apply(self, image: Image.Image) -> Image.Image:
        size = image.height, image.width
        if self.kind == "jpeg":
            return Image.open(io.BytesIO(encode(image, self.numbers[0])))
        if self.kind == "crop":
            return image.crop(self.box(size))
        return image.resize(self.size_after(size)[::-1], Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[Step, ...] = ()

    @classmethod
    def parse(cls, written: str | None) -> Pipeline:
        words = [] if written in (None, "none") else str(written).lower().replace(" ", "").split(",")
        matches = [match for word in words if (match := _STEP.fullmatch(word))]
        if len(matches) < len(words) or len(words) > _MOST_STEPS:
            raise InputError(
                f"--pipeline is up to {_MOST_STEPS} steps, such as jpeg:90,resize:256,crop:224, not {written!r};"
                " a quality is from 1 to 100, and a size is N or HxW"
            )
        parts = (list(filter(None, match.groups())) for match in matches)
        return cls(tuple(Step(kind, tuple(map(int, numbers))) for kind, *numbers in parts))

    def __str__(self) -> str:
        return ",".join(f"{kind}:{'x'.join(map(str, numbers))}" for kind, numbers in self.steps)

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __add__(self, later: Pipeline) -> Pipeline:
        return Pipeline(self.steps + later.steps)

    @property
    def geometry(self) -> Pipeline:
        return Pipeline(tuple(step for step in self.steps if step.kind != "jpeg"))

    @property
    def compression(self) -> Pipeline:
        return Pipeline(tuple(step for step in self.steps if step.kind == "jpeg"))

    def apply(self, image: Image.Image) -> Image.Image:
        for step in self.steps:
            image = step.apply(image)
        return image

    def size_after(self, size: Size) -> Size:
        for step in self.steps:
            size = step.size_after(size)
            if size[0] * size[1] > _MOST_PIXELS and step.kind != "jpeg":
                raise InputError(f"--pipeline would make an image of {size[0]}×{size[1]}, which is too large")
        return size

    def seen_box(self, size: Size) -> Box:
        """The part of an image of this size that comes through."""
        left, top, right, bottom = 0.0, 0.0, float(size[1]), float(size[0])
        for step in self.steps:
            if step.kind == "crop":
                across, down, box = (right - left) / size[1], (bottom - top) / size[0], step.box(size)
                left, right = left + box[0] * across, left + box[2] * across
                top, bottom = top + box[1] * down, top + box[3] * down
            size = step.size_after(size)
        return round(left), round(top), max(round(left) + 1, round(right)), max(round(top) + 1, round(bottom))


def encode(picture: Pixels | Image.Image, quality: int | None = None) -> bytes:
    """A JPEG file as Pillow writes it or, without a quality, a PNG. Pixels are CHW."""
    encoded, image = io.BytesIO(), picture if isinstance(picture, Image.Image) else to_image(picture)
    if quality is None:
        image.save(encoded, "PNG", compress_level=1)
    else:
        image.save(encoded, "JPEG", quality=quality)
    return encoded.getvalue()


def parse_upload(written: str | None) -> int | None:
    """The JPEG quality that `--upload` asks for, or None for PNG."""
    if written is None or str(written).lower() == "png":
        return None
    if not (match := _STEP.fullmatch(str(written).lower())) or not match[1]:
        raise InputError(f"--upload is png, or jpeg:Q with a quality from 1 to 100, not {written!r}")
    return int(match[2])
