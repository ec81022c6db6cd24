"""Photographs that keep their own sizes, and the small copies in which they are attacked.

An attack changes a working copy, which is what the model sees of a photograph. The change is then enlarged, pixel for
block, and added to the photograph itself. That keeps its L∞ size.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image, ImageChops

from feint.images.limits import allocate
from feint.images.pictures import Picture, decode, to_image, to_pixels
from feint.images.pipeline import Pipeline, Size
from feint.images.stacking import threads_for
from feint.threat import Pixels

_CACHED_BYTES = 2**29
_SAMPLED_VALUES = 512
_CANDIDATES = 16


class Photos:
    """They are decoded when they are needed, since a few hundred from a camera do not fit in memory."""

    def __init__(self, pictures: Sequence[tuple[Picture, str]], sizes: Sequence[Size], channels: int) -> None:
        """Each picture comes with its name for messages."""
        self._pictures, self.sizes, self.channels = pictures, sizes, channels
        largest = max(height * width for height, width in sizes)
        self.threads = threads_for(largest)
        self.decoded = lru_cache(max(1, _CACHED_BYTES // (4 * largest)))(self._decode)

    def __len__(self) -> int:
        return len(self._pictures)

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(repr(self.sizes).encode())
        for picture, _ in self._pictures:
            content = picture.read_bytes() if isinstance(picture, Path) else picture
            digest.update(content.tobytes() if isinstance(content, Image.Image) else content)
        return digest.hexdigest()

    def seen_through(self, view: Pipeline) -> Pixels:
        """The view must give them all one size."""
        pixels = allocate((len(self), self.channels, *view.size_after(self.sizes[0])), "the working copies")
        with ThreadPoolExecutor(self.threads) as pool:
            for at, copy in enumerate(pool.map(lambda at: view.apply(self.decoded(at)), range(len(self)))):
                pixels[at] = to_pixels(copy, None)
        return pixels

    def _decode(self, at: int) -> Image.Image:
        image, mode = decode(*self._pictures[at]), "L" if self.channels == 1 else "RGB"
        return image if image.mode == mode else image.convert(mode)


class WorkingCopies:
    """A query does not say which photograph it was made from, so that is the one whose copy is nearest."""

    def __init__(self, photos: Photos, view: Pipeline) -> None:
        self.photos, self.view, self.pixels = photos, view, photos.seen_through(view)
        self._make_distinct()
        self._flat = self.pixels.reshape(len(photos), -1)
        self._places = np.random.default_rng(0).integers(self._flat.shape[1], size=_SAMPLED_VALUES)
        self._samples = self._flat[:, self._places].astype(np.int16)
        # Each enlargement holds several images of the photograph's size.
        self._turns = threading.Semaphore(photos.threads)

    def source_of(self, query: Pixels) -> int:
        rough = np.abs(self._samples - query.ravel()[self._places]).max(axis=1)
        near = np.argsort(rough, kind="stable")[: max(1, np.count_nonzero(rough <= rough.min() + _CANDIDATES))]
        if len(near) > 1:
            near = near[:_CANDIDATES]
            near = near[np.abs(self._flat[near].astype(np.int16) - query.ravel()).max(axis=1).argsort(kind="stable")]
        return int(near[0])

    def enlarged(self, query: Pixels, source: int | None = None) -> Image.Image:
        """The photograph with the change that `query` makes to its working copy."""
        source = self.source_of(query) if source is None else source
        copy, box = self.pixels[source], self.view.seen_box(self.photos.sizes[source])
        with self._turns:
            photo = self.photos.decoded(source)
            part = photo.crop(box)
            for operation, amounts in (
                (ImageChops.add, query - np.minimum(query, copy)),
                (ImageChops.subtract, copy - np.minimum(query, copy)),
            ):
                part = operation(part, to_image(amounts).resize(part.size, Image.Resampling.NEAREST))
            changed = photo.copy()
            changed.paste(part, box[:2])
        return changed

    def _make_distinct(self) -> None:
        """Unlike photographs may have equal copies. Only changes to a copy count, so its last bits may differ."""
        seen: set[bytes] = set()
        for at, copy in enumerate(self.pixels):
            if xxhash.xxh3_128_digest(copy.data) in seen:
                copy ^= np.random.default_rng(at).integers(2, size=copy.shape, dtype=np.uint8)
            seen.add(xxhash.xxh3_128_digest(copy.data))


@dataclass(frozen=True)
class RealPath:
    """From an attack's query to the image that it stands for, and on to the model's input."""

    pipeline: Pipeline = field(default_factory=Pipeline)
    copies: WorkingCopies | None = None

    def __call__(self, queries: Pixels) -> Pixels:
        if not self.pipeline and not self.copies:
            return queries
        return np.stack([to_pixels(self.pipeline.apply(image), None) for image in self._images(queries)])

    def example(self, query: Pixels, image: int) -> Pixels:
        """What the attacker sends for this audited image, at its own size."""
        return to_pixels(self.copies.enlarged(query, image), None) if self.copies else query

    def stands_for(self, query: Pixels, image: int) -> bool:
        """Whether the model was sent this image's `example`, and not that of a photograph very like it."""
        return not self.copies or self.copies.source_of(query) == image

    def _images(self, queries: Pixels) -> Iterator[Image.Image]:
        return map(self.copies.enlarged if self.copies else to_image, queries)
