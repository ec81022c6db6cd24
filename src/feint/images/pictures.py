"""One picture decoded to upright 8-bit grey or RGB, and resized the way a model asks."""

import io
import math
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from feint.errors import InputError
from feint.images.imageset import Fit, Shape
from feint.images.libraries import resize_as
from feint.images.limits import MAX_PICTURE_PIXELS
from feint.threat import WHITE, Pixels

Picture = Path | bytes | Image.Image

_LONGEST_SHAPE = 16
_WHITE_IS_ZERO = 0
# Pillow knows more, but some of those start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
# Includes formats that cannot be decoded, so that such a file is named rather than passed over.
_SUFFIXES = frozenset(
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .ppm .pgm .pbm .pnm .tif .tiff .webp .jp2 .avif .heic .heif .jxl .dcm".split()  # noqa: SIM905
)
# `ImageOps.exif_transpose` would also rewrite the other tags, and fails on the odd ones that cameras leave.
_EXIF_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_picture(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        _open(path).close()
    except (OSError, ValueError) as error:
        # Pillow's complaints about content carry no error number. A file that cannot be opened may be a picture.
        return getattr(error, "errno", None) is not None
    except Image.DecompressionBombError:
        pass
    return True


def read_picture(path: Path, channels: int) -> Pixels:
    """One file as uint8 CHW, with 1 or 3 channels."""
    return to_pixels(decode(path, str(path)), channels)


def decode(picture: Picture, name: str, background: str = "white") -> Image.Image:
    """The first frame, upright, in mode L or RGB, with anything transparent laid on the background."""
    too_large = f"{name} has more than the limit of {MAX_PICTURE_PIXELS:,} pixels"
    try:
        with nullcontext(picture) if isinstance(picture, Image.Image) else _open(picture) as image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise InputError(too_large)
            image.load()
            turn = _EXIF_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            flat = _flatten(_to_eight_bits(image, name), background)
            return flat if turn is None else flat.transpose(turn)
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is damaged, or is in none of the formats {', '.join(_FORMATS)}") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def to_pixels(image: Image.Image, channels: int | None) -> Pixels:
    """CHW. Without `channels`, as many as the image has."""
    if channels and channels != len(image.mode):
        image = image.convert("L" if channels == 1 else "RGB")
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def to_image(pixels: Pixels) -> Image.Image:
    """From CHW."""
    return Image.merge("L" if len(pixels) == 1 else "RGB", list(map(Image.fromarray, pixels)))


def shape_of(picture: Picture, name: str) -> Shape:
    """What `decode` would give, from the file's header where that is enough."""
    with (
        suppress(OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError),
        nullcontext(picture) if isinstance(picture, Image.Image) else _open(picture) as image,
    ):
        if image.mode in ("L", "RGB") and image.width * image.height <= MAX_PICTURE_PIXELS:
            sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return len(image.mode), *(image.size if sideways else (image.height, image.width))
    image = decode(picture, name)
    return len(image.mode), image.height, image.width


def resize(image: Image.Image, size: tuple[int, int], fit: Fit) -> Image.Image:
    """Scale until the image covers `size` / `crop_share`, then cut `size` from its centre, as torchvision does."""
    # A library scales the whole image, which makes a long strip huge.
    if fit.library and max(image.size) <= _LONGEST_SHAPE * min(image.size):
        resized = resize_as(fit.library, image)
        if (resized.height, resized.width) == size:
            return resized
    height, width = size
    high, wide = (max(side, math.floor(side / fit.crop_share + 1e-6)) for side in size)
    if not fit.squash:
        high, wide = max(high, image.height * wide // image.width), max(wide, image.width * high // image.height)
    top, left = round((high - height) / 2), round((wide - width) / 2)
    method = Image.Resampling[fit.interpolation.upper()]
    if high * wide <= _LONGEST_SHAPE * height * width:
        return image.resize((wide, high), method).crop((left, top, left + width, top + height))
    # A long strip would be huge once scaled, so scale only the part that is kept.
    across, down = image.width / wide, image.height / high
    box = (
        left * across,
        top * down,
        min((left + width) * across, image.width),
        min((top + height) * down, image.height),
    )
    return image.resize((width, height), method, box)


def _open(picture: Path | bytes) -> Image.Image:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    return Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=formats)


def _to_eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips deep images at 255."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
    depth = tags.get(ExifTags.Base.BitsPerSample, (32 if image.mode == "I" and not image.format else 16,))[0]
    if depth == 32:
        # No image fills 32 bits. They come from NumPy's default integers, and hold 8 bits or 16.
        depth = 8 if levels.max() <= WHITE else 16
    white = 1 if image.mode == "F" else 2**depth - 1
    if not (levels.min() >= 0 and levels.max() <= white):
        raise InputError(f"{name} has values outside 0 to {white}, so its white is unknown; save it with 8 or 16 bits")
    grey = (levels * np.float32(WHITE / white)).round().astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = WHITE - grey  # Pillow does this only up to 8 bits
    if (clear := image.info.get("transparency")) is not None:
        return Image.fromarray(np.stack([grey, np.where(levels == clear, 0, WHITE).astype(np.uint8)], axis=2))
    return Image.fromarray(grey)


def _flatten(image: Image.Image, background: str) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
