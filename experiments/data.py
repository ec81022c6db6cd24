"""The public data sets, under DATA/NAME/."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from feint import InputError
from feint.images import Fit, ImageSet, read_images

_FITS = {
    "mnist": Fit(1),
    "cifar10": Fit(3),
    "gtsrb": Fit(3, (48, 48), resize=True, squash=True),
    "tiny-imagenet": Fit(3),
    "photos": Fit(3, (224, 224), resize=True),
}
_IDX_NAMES = {"train": "train-images-idx3-ubyte.gz", "test": "t10k-images-idx3-ubyte.gz"}


@dataclass(frozen=True)
class DataSet:
    root: Path
    name: str

    def split(self, split: str) -> ImageSet:
        """`train` or `test`. `pool` is test images that no experiment attacks, or else the last half of `test`."""
        if self.name == "photos":
            return _half(_read(self.root / self.name, self.name), last=split != "test")
        if path := self._path(split):
            return _read(path, self.name)
        if split == "pool":
            return _half(self.split("test"), last=True)
        raise InputError(f"{self.root / self.name} has no {split}.parquet; docs/papers.md says where to get it")

    def _path(self, split: str) -> Path | None:
        names = (f"{split}.parquet", _IDX_NAMES.get(split, split))
        return next((path for name in names if (path := self.root / self.name / name).exists()), None)

    def attacker_images(self, count: int) -> np.ndarray:
        """Unlabelled NHWC images that are never attacked: the pool if that is enough, else `train`, else both."""
        pixels = self.split("pool").pixels
        if len(pixels) < count and self._path("train"):
            train = self.split("train").pixels
            pixels = train if len(train) >= count else np.concatenate([train, pixels])
        rows = np.sort(np.random.default_rng(0).permutation(len(pixels))[:count])
        return pixels[rows].transpose(0, 2, 3, 1)


@cache
def _read(path: Path, name: str) -> ImageSet:
    return read_images(path, fit=_FITS[name])


def _half(images: ImageSet, *, last: bool) -> ImageSet:
    rows = slice(len(images) // 2, None) if last else slice(len(images) // 2)
    return ImageSet(images.pixels[rows], images.ids[rows], images.labels[rows], class_names=images.class_names)
