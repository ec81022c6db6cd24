"""Images that are already numbers: arrays and tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feint.errors import InputError
from feint.images.imageset import ImageSet
from feint.images.limits import allocate
from feint.images.request import Request, row_ids
from feint.images.stacking import stack_pictures, wrong_size
from feint.images.tensors import as_numpy, is_tensor
from feint.threat import WHITE, Ints, Pixels

_VALUES_AT_ONCE = 2**22
_HALF_LEVEL = 0.5 / WHITE


def is_array(value: Any) -> bool:
    return is_tensor(value) or (hasattr(value, "__array__") and hasattr(value, "dtype") and value.dtype != object)


def read_array(source: Any, request: Request, labels: Any = None, targets: Any = None) -> ImageSet:
    array = _channels_last(as_numpy(source), request.name, tensor=is_tensor(source))
    rows = request.sample(len(array))
    classes = request.pick_labels(labels, rows, len(array)), request.pick(targets, rows, len(array))
    return ImageSet(_stack_rows(array, rows, request), row_ids(rows), *classes)


def array_to_picture(image: Any, name: str) -> Image.Image:
    array = _channels_last(as_numpy(image)[None], name, tensor=is_tensor(image))[0]
    return _picture(_to_levels(array, name))


def _stack_rows(array: NDArray[Any], rows: Ints, request: Request) -> Pixels:
    fit, (_, height, width, channels) = request.fit, array.shape
    resized = fit.size not in (None, (height, width))
    if fit.size and resized and not fit.resize:
        raise wrong_size((height, width), fit.size, request.name)
    step = max(1, _VALUES_AT_ONCE // array[0].size)
    starts = range(0, len(rows), step)
    chunks = (_to_levels(array[rows[start : start + step]], request.name) for start in starts)
    if resized or request.undecoded is not None or channels not in (1, 3) or channels > (fit.channels or channels):
        pictures = (_picture(levels) for chunk in chunks for levels in chunk)
        return stack_pictures(pictures, len(rows), lambda at: f"row {rows[at]} of {request.name}", request)
    pixels = allocate((len(rows), fit.channels or channels, height, width), request.name)
    for start, chunk in zip(starts, chunks, strict=True):
        pixels[start : start + step] = chunk.transpose(0, 3, 1, 2)
    return pixels


def _picture(levels: Pixels) -> Image.Image:
    return Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)


def _channels_last(array: NDArray[Any], name: str, *, tensor: bool) -> NDArray[Any]:
    """Where both layouts fit, tensors are channels first and arrays channels last, as their libraries have them."""
    if array.ndim == 3:
        array, tensor = array[..., None], False
    if array.ndim == 4 and all(array.shape[1:]):
        first, last = array.shape[1], array.shape[3]
        if first in (1, 3) and (tensor or last not in (1, 3)):
            return array.transpose(0, 2, 3, 1)
        if last in (1, 3, 4):
            return array
    raise InputError(f"{name} has shape {array.shape}, but images are NHW, or NHWC or NCHW with 1 or 3 channels")


def _to_levels(array: NDArray[Any], name: str) -> Pixels:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, but pixels are uint8, or floats in [0, 1]")
    low, high = float(array.min()), float(array.max())
    found = f"{name} has values from {low:.3g} to {high:.3g}"
    if array.dtype.kind in "iu":
        if low < 0 or high > WHITE:
            raise InputError(f"{found}, but whole-number pixels run from 0 to 255")
        return array.astype(np.uint8)
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinite pixels")
    if low >= 0 and 16 < high <= WHITE:
        raise InputError(f"{found}, but float pixels lie in [0, 1]; divide by 255 or convert to uint8")
    if low <= -_HALF_LEVEL or high >= 1 + _HALF_LEVEL:
        raise InputError(
            f"{found}, so it looks normalised already; pass pixels in [0, 1], where the bound is measured,"
            " and give the normalisation with --mean and --std"
        )
    return (array.astype(np.float32) * WHITE).round().clip(0, WHITE).astype(np.uint8)
