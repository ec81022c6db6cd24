"""Many pictures decoded into one array, all at one size."""

import os
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from PIL import Image

from feint.errors import InputError
from feint.images.limits import allocate
from feint.images.pictures import Picture, decode, resize, to_pixels
from feint.images.request import Request
from feint.threat import Pixels

_MOST_THREADS = 8
PICTURES_IN_FLIGHT = 128
# Below this, decoding is mostly Python, and threads only contend for it.
_PIXELS_WORTH_THREADS = 96 * 96


def stack_pictures(pictures: Iterable[Picture], count: int, name: Callable[[int], str], request: Request) -> Pixels:
    """`name` gives the name of the nth picture. The set is grey only if the model or every picture is."""
    if request.undecoded is not None:
        request.undecoded.extend((picture, name(at)) for at, picture in enumerate(pictures))
        return allocate((count, 0, 0, 0), request.name)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return _stack(pictures, count, name, request)


def wrong_size(found: tuple[int, int], wanted: tuple[int, int], name: str) -> InputError:
    return InputError(
        f"{name} has images of {found[0]}×{found[1]}, but the model takes {wanted[0]}×{wanted[1]};"
        f" pass --size {wanted[0]}x{wanted[1]} to resize and crop them"
    )


def _stack(pictures: Iterable[Picture], count: int, name: Callable[[int], str], request: Request) -> Pixels:
    fit, numbered = request.fit, enumerate(pictures)
    first = decode(next(numbered)[1], name(0))
    size = fit.size or (first.height, first.width)
    sizes_found = set()

    def fitted(at: int, image: Image.Image) -> Pixels:
        sizes_found.add(found := (image.height, image.width))
        if found != size and not fit.size:
            raise InputError(
                f"the images differ in size ({name(0)} is {size[0]}×{size[1]}, {name(at)} is {found[0]}×{found[1]});"
                " give the size that the model takes with --size"
            )
        return to_pixels(image if found == size else resize(image, size, fit), fit.channels)

    def load(item: tuple[int, Picture]) -> tuple[int, Pixels]:
        return item[0], fitted(item[0], decode(item[1], name(item[0])))

    pixels = allocate((count, fit.channels or len(first.mode), *size), request.name)
    pixels[0] = fitted(0, first)
    threads = threads_for(first.width * first.height)
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(numbered, PICTURES_IN_FLIGHT)):
            for at, picture in pool.map(load, chunk) if threads > 1 else map(load, chunk):
                if len(picture) > pixels.shape[1]:
                    grey, pixels = pixels, allocate((count, len(picture), *size), request.name)
                    pixels[:at] = grey[:at]
                    del grey
                pixels[at] = picture
    if not fit.resize and len(sizes_found) == 1 and size not in sizes_found:
        raise wrong_size(sizes_found.pop(), size, request.name)
    return pixels


def threads_for(pixels: int) -> int:
    """For decoding or encoding pictures of this size."""
    return min(_MOST_THREADS, usable_cores()) if pixels >= _PIXELS_WORTH_THREADS else 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
