"""Where a run may be written, and under which names."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toys import Toy

import feint
from feint.runs import picture_name


def image_folder(path, names):
    path.mkdir()
    for name, pixels in zip(names, Toy().images(len(names))[0], strict=True):
        Image.fromarray(pixels).save(path / name, "PNG")
    return path


def audit(images, model=None, **options):
    return feint.audit(model or Toy(), images, attack="square", eps="40/255", budget=400, **options)


@given(st.text(min_size=1), st.text(min_size=1), st.sampled_from(["", "x" * 250, "é%" * 100, "folder/" * 700]))
def test_every_id_has_a_picture_name_of_its_own_that_a_file_system_takes(first, second, start):
    names = [os.fsencode(picture_name(start + end)) for end in (first, second)]
    assert (names[0] == names[1]) == (first == second)
    assert len(names[0]) <= 1024 and all(0 < len(part) <= 255 and part != b".." for part in names[0].split(b"/"))


def test_the_longest_and_oddest_file_names_are_audited(tmp_path):
    names = ["a" * 251 + ".png", "a" * 250 + "b.png", "%" * 120 + ".png", "字" * 83 + ".png", "\x1b[2J.png"]
    result = audit(image_folder(tmp_path / "images", [*names, os.fsdecode(b"caf\xe9.png")]))
    assert len(result.broken) == 6 and feint.verify(result, Toy()).counts["works"] == 6


@pytest.mark.parametrize("shape", [(3, 4, 1024), (1, 1024, 4), (3, 1, 700), (3, 2, 2)])
def test_odd_shapes_reach_the_report(shape):
    toy = Toy(shape, classes=2)
    result = audit(toy.images(2)[0], toy)
    assert result.broken and "base64" in result.report.read_text()


@pytest.mark.parametrize("out", ["images", "images/run", "link/deep/run", "pool/../pool/run"])
def test_a_run_inside_the_images_is_refused(tmp_path, out):
    images, pool = (image_folder(tmp_path / name, ["a.png", "b.png"]) for name in ("images", "pool"))
    (tmp_path / "link").symlink_to(images)
    with pytest.raises(feint.InputError, match="inside the image folder"):
        audit(images, pool=pool, out=tmp_path / out)
    assert len(list(images.iterdir())) == len(list(pool.iterdir())) == 2
    assert audit(images, out=tmp_path / "images-run").complete
