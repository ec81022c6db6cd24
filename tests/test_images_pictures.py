"""Single pictures as cameras, scanners and editors save them."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from feint.errors import InputError
from feint.images import Fit, read_images, read_mask, read_picture

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


def reread(image, path, channels=3, **saving):
    image.save(path, **saving)
    return read_picture(path, channels).transpose(1, 2, 0)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, suffix, orientation):
    image = Image.fromarray(COLOUR)
    exif = image.getexif()
    exif[0x0112] = orientation
    found = reread(Image.fromarray(COLOUR), tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(found, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_scaled_by_depth_even_in_a_dark_picture(tmp_path, suffix):
    for grey in (COLOUR[..., 0], COLOUR[..., 0] // 200):
        found = reread(Image.fromarray(grey.astype(np.uint16) * 257), tmp_path / f"a.{suffix}", channels=1)
        np.testing.assert_array_equal(found[..., 0], grey)


def test_a_float_tiff_must_lie_in_the_unit_range(tmp_path):
    assert (reread(Image.new("F", (4, 4), 0.2), tmp_path / "a.tiff") == 51).all()
    with pytest.raises(InputError, match="white is unknown"):
        reread(Image.new("F", (4, 4), 900), tmp_path / "a.tiff")


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "expected"),
    [
        ("RGBA", (255, 0, 0, 0), "png", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 51), "png", (204, 204, 204)),
        ("LA", (0, 51), "png", (204, 204, 204)),
        ("CMYK", (255, 0, 0, 0), "tiff", (0, 255, 255)),
        ("P", (10, 20, 30), "png", (10, 20, 30)),
        ("1", 1, "png", (255, 255, 255)),
    ],
)
def test_modes_are_read_as_they_look(tmp_path, mode, value, suffix, expected):
    assert (reread(Image.new(mode, (5, 4), value), tmp_path / f"a.{suffix}") == expected).all()


def test_a_transparent_palette_colour_is_white(tmp_path):
    assert (reread(Image.new("P", (5, 4), (10, 20, 30)), tmp_path / "a.png", transparency=0) == 255).all()


def test_content_decides_the_format(tmp_path):
    np.testing.assert_array_equal(reread(Image.fromarray(COLOUR), tmp_path / "é a.JPEG", format="png"), COLOUR)


def test_formats_that_start_other_programs_are_not_opened(tmp_path):
    with pytest.raises(InputError, match="none of the formats"):
        reread(Image.fromarray(COLOUR), tmp_path / "a.png", format="eps")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path, side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(InputError, match="limit of 150,000,000 pixels"):
        read_images(tmp_path, fit=Fit())


def test_resizing_keeps_the_centre_unless_it_squashes():
    wide = np.zeros((20, 60), np.uint8)
    wide[:, 16:44] = 255
    cropped, squashed = (
        read_images([wide], fit=Fit(size=(10, 10), resize=True, squash=squash)).pixels for squash in (False, True)
    )
    assert cropped.min() == 255
    assert squashed[0, 0, 0].tolist()[::9] == [0, 0]


sides = st.integers(1, 300)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(sides, sides, st.integers(1, 40), st.integers(1, 40), st.floats(0.5, 1.15), st.booleans())
def test_any_picture_resizes_to_any_size_without_padding(width, height, high, wide, share, squash):
    fit = Fit(size=(high, wide), resize=True, crop_share=share, squash=squash)
    pixels = read_images([Image.new("L", (width, height), 200)], fit=fit).pixels
    assert pixels.shape == (1, 1, high, wide)
    assert (pixels == 200).all()


@pytest.mark.parametrize("unit", [1, 257])
def test_thirty_two_bits_hold_eight_or_sixteen(tmp_path, unit):
    image = Image.fromarray(COLOUR[..., 0].astype(np.int32) * unit)
    np.testing.assert_array_equal(reread(image, tmp_path / "a.tiff", channels=1)[..., 0], COLOUR[..., 0])
    np.testing.assert_array_equal(read_images([image], fit=Fit()).pixels[0, 0], COLOUR[..., 0])


@pytest.mark.parametrize(("kind", "unit"), [(np.uint8, 1), (np.uint16, 257), (np.float32, 1 / 255)])
def test_white_is_zero_at_any_depth(tmp_path, kind, unit):
    Image.fromarray((COLOUR[..., 0] * float(unit)).astype(kind)).save(path := tmp_path / "a.tiff")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    np.testing.assert_array_equal(read_picture(path, 1)[0], 255 - COLOUR[..., 0])


@pytest.mark.parametrize("clear", [(0, 0, 0, 0), (255, 255, 255, 0)])
@pytest.mark.parametrize("paint", ["white", "red", (255, 255, 255, 90), "black"])
def test_a_mask_on_a_transparent_layer_frees_what_was_painted(tmp_path, clear, paint):
    layer = Image.new("RGBA", (4, 4), clear)
    layer.paste(paint, (0, 0, 4, 1))
    layer.save(tmp_path / "mask.png")
    if paint == "black":
        with pytest.raises(InputError, match="only black and transparent"):
            read_mask(tmp_path / "mask.png", (3, 4, 4))
    else:
        assert read_mask(tmp_path / "mask.png", (3, 4, 4)).sum(axis=1).tolist() == [4, 0, 0, 0]
