"""Folders of pictures, with class folders or a label table."""

import numpy as np
import pytest
from PIL import Image

from feint.errors import InputError
from feint.images import Fit, read_images

NAMES = ["sea lion", "cat", "Ñandú"]
CLEAN = "file,label,target\na.png,2,0\nb é.png,0,1\nc.png,1,2\n"


def fill(folder, *files, size=(6, 4), mode="RGB"):
    for level, file in enumerate(files):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, level).convert(mode).save(folder / file, format="png")
    return folder


def read(source, labels=None, fit=None, **options):
    return read_images(source, labels, fit=fit or Fit(), **options)


@pytest.fixture
def flat(tmp_path):
    return fill(tmp_path / "pictures", "a.png", "b é.png", "c.png")


def read_with_table(flat, text, encoding="utf-8"):
    table = flat.parent / "table.csv"
    table.write_bytes(text.encode(encoding))
    return read(flat, table, class_names=NAMES)


def test_numbered_class_folders_are_integers_and_clutter_is_skipped(tmp_path):
    fill(tmp_path, "10/x.png", "2/x.png", "100/deep/no suffix", "2/._x.png", "__MACOSX/2/x.png", ".cache/x.png")
    for clutter in (".DS_Store", "2/Thumbs.db", "README.txt", "2/BM.txt"):
        (tmp_path / clutter).write_text("BMW and other words that are long enough to be a header")
    (tmp_path / "2" / "loop").symlink_to(tmp_path)
    found = read(tmp_path)
    assert dict(zip(found.ids, found.labels, strict=True)) == {"10/x.png": 10, "100/deep/no suffix": 100, "2/x.png": 2}


def test_named_class_folders_follow_the_model_and_never_sort_order(tmp_path):
    fill(tmp_path, "Sea_Lion/a.png", "N\u0303andu\u0301/a.png")
    assert read(tmp_path, class_names=NAMES).labels.tolist() == [2, 0]
    with pytest.raises(InputError, match="--classes FILE"):
        read(tmp_path)
    with pytest.raises(InputError, match="'Sea_Lion'"):
        read(tmp_path, class_names=NAMES[1:])


def test_numbers_that_are_the_models_names_are_names(tmp_path):
    assert read(fill(tmp_path, "10/a.png", "2/a.png"), class_names=["1", "10", "2"]).labels.tolist() == [1, 2]


def test_a_synonym_matches_unless_two_classes_share_it(tmp_path):
    names = ["tench, Tinca tinca", "crane, bird", "crane, machine"]
    assert read(fill(tmp_path, "tench/a.png"), class_names=names).labels.tolist() == [0]
    with pytest.raises(InputError, match="several"):
        read(fill(tmp_path, "crane/a.png"), class_names=names)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/0/a.png", "test/0/a.png"], "splits, not classes"),
        (["0/a.png", "b.png"], "beside the class folders"),
        ([], "no pictures"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(fill(tmp_path, *files))


def test_a_truncated_file_is_named_and_only_the_sample_is_decoded(tmp_path):
    fill(tmp_path, *(f"{number}.png" for number in range(8)), size=(100, 100))
    sample = read(tmp_path, limit=3, seed=1)
    assert sample.pixels[:, 0, 0, 0].tolist() == [int(file[0]) for file in sample.ids]
    broken = next(file for file in tmp_path.iterdir() if file.name not in sample.ids)
    broken.write_bytes(broken.read_bytes()[:60])
    assert read(tmp_path, limit=3, seed=1).digest() == sample.digest()
    with pytest.raises(InputError, match=broken.name):
        read(tmp_path)


def test_grey_among_colour_is_colour(tmp_path):
    assert read(fill(tmp_path, "a.png", "b.png", mode="L")).shape == (1, 4, 6)
    found = read(fill(tmp_path, "c.png"))
    assert found.shape == (3, 4, 6)
    assert (found.pixels[1] == 1).all()


def test_sizes(flat):
    with pytest.raises(InputError, match="--size 8x8"):
        read(flat, fit=Fit(size=(8, 8)))
    assert read(flat, fit=Fit(size=(8, 8), resize=True)).shape == (3, 8, 8)
    fill(flat, "d.png", size=(9, 9))
    assert read(flat, fit=Fit(1, (8, 8))).shape == (1, 8, 8)
    with pytest.raises(InputError, match=r"differ in size.*d\.png is 9×9.*--size"):
        read(flat)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.upper(),
        "sep=,\nLabels for the audit, second try\n\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.replace(".png", ""),
        CLEAN.replace("é", "e\u0301").replace("a.png", "C:\\data\\a.png").replace("c.png", "./c.png"),
        CLEAN.replace(",2", ",2.0").replace(",1", ",1.00e+00"),
        ',Target Class,True_Label,"File Name"\n0,ñandú,Cat,c.png\n1,sea_lion,Ñandú,a.png\n2,cat,sea lion,"b é.png"\n',
    ],
)
def test_an_untidy_table_reads_like_a_clean_one(flat, text):
    found = read_with_table(flat, text)
    assert found.ids == ["a.png", "b é.png", "c.png"]
    assert (found.labels.tolist(), found.targets.tolist()) == ([2, 0, 1], [0, 1, 2])


@pytest.mark.parametrize("text", ["a.png 2\nc.png 1\n", "a.png,2\nc.png,1", "image,class\na.png,2\nc.png,1\n"])
def test_a_passed_table_of_two_columns_chooses_and_labels_the_images(flat, text, caplog):
    found = read_with_table(flat, text)
    assert (found.ids, found.labels.tolist(), found.targets) == (["a.png", "c.png"], [2, 1], None)
    assert "left out" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\nd.png,1,1\n", "line 6 .*'d.png'"),
        (CLEAN + "a.png,1,0\n", "lines 2 and 5"),
        (CLEAN.replace("c.png,1", "c.png,"), "line 4 .*no label"),
        (CLEAN.replace("c.png,1", "c.png,1.5"), "line 4 .*'1.5'"),
        (CLEAN.replace("c.png,1", "c.png,1,0"), "line 4 .*more than 3 cells"),
        (CLEAN.replace("c.png,1", "c.png,7"), "line 4 .*class 7"),
        (CLEAN.replace("c.png,1", "c.png,cat"), "line 2 .*number among names"),
        (CLEAN.replace("target", "Label"), "two columns"),
        (CLEAN.replace("file", "x"), "header"),
        ("file,label\n", "no rows"),
        ("file,target\na.png,1\n", "'target' but no label column"),
    ],
)
def test_a_bad_table_is_refused_by_line(flat, text, message):
    with pytest.raises(InputError, match=message):
        read_with_table(flat, text)


def test_a_table_in_another_encoding_is_refused(flat):
    with pytest.raises(InputError, match="UTF-8"):
        read_with_table(flat, CLEAN, "utf-16")


def test_a_name_in_two_folders_needs_its_path(tmp_path):
    folder = fill(tmp_path / "pictures", "x/a.png", "y/a.png")
    assert read_with_table(folder, "file,label\ny/a.png,1\nx/a.png,2\n").labels.tolist() == [2, 1]
    with pytest.raises(InputError, match="give its path"):
        read_with_table(folder, "file,label\na.png,1\n")


def test_a_table_that_was_not_passed_is_used_or_asked_about(flat):
    (flat / "credits.csv").write_text("file,author\na.png,someone\n")
    assert read(flat).labels is None
    (flat / "guesses.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(InputError, match=r"guesses\.csv looks like a label table"):
        read(flat)
    (flat / "guesses.csv").rename(flat / "labels.csv")
    np.testing.assert_array_equal(read(flat).labels, [2, 0, 1])
    with pytest.raises(InputError, match="no row for 1 of"):
        read(fill(flat, "d.png"))
