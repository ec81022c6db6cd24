"""Image sets in one file or in shards: Parquet, idx and NumPy's."""

import gzip
import io
import json
import struct

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from feint.errors import InputError
from feint.images import Fit, limits, read_images

GREY = np.arange(12, dtype=np.uint8)[:, None, None] * np.ones((4, 5), np.uint8)
LABELS = np.arange(12) % 3
NAMES = ["cat", "dog", "frog"]


def read(source, labels=None, **options):
    return read_images(source, labels, fit=Fit(), **options)


def write_parquet(path, rows=slice(None), names=NAMES, **columns):
    def encode(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
        return {"bytes": buffer.getvalue(), "path": None}

    table = pyarrow.table({"image": [encode(image) for image in GREY[rows]], "label": LABELS[rows]} | columns)
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=3)
    return path


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype("u1").tobytes()


@pytest.fixture(params=["parquet", "shards", "idx", "gzip", "npz", "npy"])
def saved(request, tmp_path):
    """The same set in each format, with the labels to pass beside it."""
    if request.param == "parquet":
        return write_parquet(tmp_path / "a.parquet"), None
    if request.param == "shards":
        write_parquet(tmp_path / "data" / "test-00000-of-00002.parquet", slice(5))
        write_parquet(tmp_path / "data" / "test-00001-of-00002.parquet", slice(5, None))
        return tmp_path, None
    if request.param == "npz":
        np.savez_compressed(tmp_path / "a.npz", x=GREY, y=LABELS)
        return tmp_path / "a.npz", None
    if request.param == "npy":
        np.save(tmp_path / "a.npy", GREY)
        return tmp_path / "a.npy", LABELS
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(LABELS[::-1]))
    (tmp_path / "t10k-labels.idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    (path := tmp_path / "t10k-images-idx3-ubyte").write_bytes(
        idx(GREY) if request.param == "idx" else gzip.compress(idx(GREY))
    )
    return path, None


def test_every_format_gives_the_same_set_and_the_same_sample(saved):
    assert read(*saved).digest() == read(GREY, LABELS).digest()
    sample = read(*saved, limit=4, seed=3)
    rows = [int(row) for row in sample.ids]
    assert sample.ids == read(GREY, limit=4, seed=3).ids != ["0", "1", "2", "3"]
    assert (sample.pixels[:, 0, 0, 0].tolist(), sample.labels.tolist()) == (rows, LABELS[rows].tolist())


@pytest.mark.parametrize("kept", [0, 0.05, 0.5, 0.97])
def test_a_cut_file_is_named(saved, kept):
    path = saved[0] if saved[0].is_file() else max(saved[0].rglob("*.parquet"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read(*saved)


def test_a_set_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SET_BYTES", GREY.size - 1)
    with pytest.raises(InputError, match="over the limit"):
        read(*saved)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nothing\.npz: No such file"):
        read(tmp_path / "nothing.npz")


def test_parquet_classes_follow_their_names_into_the_models_order(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", target=(LABELS + 1) % 3)
    assert read(path).class_names == NAMES
    found = read(path, class_names=["Frog", "Cat", "Dog"])
    assert (found.labels[:3].tolist(), found.targets[:3].tolist()) == ([1, 2, 0], [2, 0, 1])
    assert read(path, class_names=["cow", "frog", "dog", "cat"]).labels[:3].tolist() == [3, 2, 1]
    for other_words in (["Katze", "Hund", "Frosch"], ["cat", "dog", "toad"]):
        assert read(path, class_names=other_words).labels[:3].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"order their classes differently.*'frog'"):
        read(path, class_names=["dog", "cat", "toad"])


def test_parquet_labels_of_minus_one_are_no_labels(tmp_path):
    assert read(write_parquet(tmp_path / "a.parquet", label=[-1] * 12)).labels is None
    with pytest.raises(InputError, match=r"row 11 .*no label"):
        read(write_parquet(tmp_path / "a.parquet", label=[1] * 11 + [None]))


def test_a_path_in_a_parquet_file_is_not_followed(tmp_path):
    with pytest.raises(InputError, match="not followed"):
        read(write_parquet(tmp_path / "a.parquet", image=[{"bytes": None, "path": "a.png"}] * 12))


@pytest.mark.parametrize("pattern", ["{}.parquet", "data/{}-00000-of-00001-ab12.parquet", "plain/{}/0000.parquet"])
def test_splits_are_never_mixed(tmp_path, pattern):
    write_parquet(tmp_path / pattern.format("train"))
    write_parquet(tmp_path / pattern.format("test"), slice(2))
    with pytest.raises(InputError, match="choose one"):
        read(tmp_path)
    assert (len(read(f"{tmp_path}:test")), len(read(f"{tmp_path}:train"))) == (2, 12)


def test_shards_must_be_complete_and_alike(tmp_path):
    write_parquet(tmp_path / "test-00000-of-00002.parquet")
    with pytest.raises(InputError, match="names say 2"):
        read(tmp_path)
    write_parquet(tmp_path / "test-00001-of-00002.parquet", names=NAMES[::-1])
    with pytest.raises(InputError, match="differ"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([print], object)}, "Python objects"),
        ({"x_train": GREY, "x_test": GREY}, "x_train, x_test"),
        ({"x": GREY, "y": LABELS[1:]}, "12 images, but there are 11 labels"),
        ({"x": GREY.reshape(12, -1)}, r"shape \(12, 20\)"),
        ({"x": GREY[:0]}, "no images"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npz")
