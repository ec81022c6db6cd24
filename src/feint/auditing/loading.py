"""Reads the audited images and the pool, at the size at which they will be attacked."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from feint.errors import InputError
from feint.images import Fit, ImageSet, Shape
from feint.images.photos import Photos, WorkingCopies
from feint.images.pictures import shape_of
from feint.images.pipeline import Pipeline, Size
from feint.targets import Target
from feint.threat import Threat

Reader = Callable[..., ImageSet]
"""`read_images`, with all given but `fit` and `undecoded`."""

USUAL_SIDE = 224
_WORTH_SHRINKING = 1.25


@dataclass(frozen=True)
class Sizing:
    """How images come to the size that the model takes."""

    fit: Fit
    """For the attacker's image. With a size, every image is brought to it before the attack."""
    pipeline: Pipeline
    by_the_service: bool
    """Whether the model takes any size, and resizes in a way of its own."""
    may_keep_sizes: bool
    """A change can be enlarged to a photograph's size only under L∞ and without a mask."""

    @classmethod
    def of(
        cls,
        target: Target,
        size: Size | None,
        pipeline: Pipeline,
        threat: Threat,
        masked: bool,
        resumed: dict[str, Any] | None,
    ) -> Sizing:
        """A run that is `resumed` carries on with the images that it had, even where a new one would have others."""
        if resumed and not resumed.get("resizing"):
            target.fit = replace(target.fit, library=None)
        fit = Fit(target.fit.channels, size, resize=bool(size)) if pipeline.geometry else target.fit
        keeps = threat.norm == "linf" and not masked and (resumed is None or bool(resumed.get("own sizes")))
        return cls(fit, pipeline, target.takes_files, keeps)

    def read(self, reader: Reader) -> tuple[ImageSet, WorkingCopies | None]:
        if self.fit.size or not (self.pipeline.geometry or self.by_the_service):
            return reader(fit=self.fit), None
        images, photos = read_photos(reader, self.fit.channels)
        view, mixed = (
            self.pipeline.geometry or whole_view(min(USUAL_SIDE, *map(max, photos.sizes))),
            len(set(photos.sizes)) > 1,
        )
        if len(sizes := {view.size_after(size) for size in photos.sizes}) > 1:
            raise InputError(f"--pipeline {self.pipeline} leaves the images at different sizes; end it with crop:N")
        if self.may_keep_sizes and (mixed or _shrinking(view, photos.sizes[0], sizes.pop()) > _WORTH_SHRINKING):
            copies = WorkingCopies(photos, view)
            return replace(images, pixels=copies.pixels, photos_digest=photos.digest), copies
        if mixed:
            raise InputError(
                "images keep different sizes only under --norm linf and without --mask; give one with --size"
            )
        return replace(images, pixels=photos.seen_through(Pipeline())), None


def read_photos(reader: Reader, channels: int | None) -> tuple[ImageSet, Photos]:
    """The set has no pixels yet."""
    pictures: list[Any] = []
    images = reader(fit=Fit(channels), undecoded=pictures)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        shapes = [shape_of(*picture) for picture in pictures]
    return images, Photos(pictures, [shape[1:] for shape in shapes], channels or max(shapes)[0])


def read_pool(reader: Reader, like: ImageSet, fit: Fit, copies: WorkingCopies | None) -> tuple[ImageSet, Photos | None]:
    if not copies:
        return reader(fit=replace(fit, channels=like.shape[0], size=like.shape[1:])), None
    pool, photos = read_photos(reader, like.shape[0])
    if {copies.view.size_after(size) for size in photos.sizes} != {like.shape[1:]}:
        raise InputError("--pipeline leaves the pool at another size than the audited images; end it with crop:N")
    return replace(pool, pixels=photos.seen_through(copies.view), photos_digest=photos.digest), photos


def prepare_for(target: Target, shape: Shape, pipeline: Pipeline) -> Shape:
    """Tell the target what the pipeline makes of images of `shape`, and return that."""
    height, width = size = pipeline.size_after(shape[1:])
    if pipeline and (wanted := target.fit.size) not in (None, size):
        assert wanted
        raise InputError(
            f"--pipeline {pipeline} gives images of {height}×{width}, but {target.name} takes {wanted[0]}×{wanted[1]}"
        )
    target.prepare((shape[0], *size))
    return shape[0], *size


def whole_view(side: int) -> Pipeline:
    return Pipeline.parse(f"resize:{side}x{side}")


def _shrinking(view: Pipeline, size: Size, after: Size) -> float:
    left, top, right, bottom = view.seen_box(size)
    return min((bottom - top) / after[0], (right - left) / after[1])
