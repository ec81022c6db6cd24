"""Labels and class lists, as libraries and annotation tools export them."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from feint.errors import InputError
from feint.images import Fit, read_images
from feint.images.class_lists import fit_to_outputs, read_class_list
from feint.images.classes import NameIndex, Tag

NAMES = ["sea lion", "cat", "y"]
LABELS = {"a.png": "y", "b é.png": "sea lion", "c.png": "cat"}
ROWS = list(enumerate(LABELS.items()))
ONE_HOT = "filename, cat, sea lion, y\nc.png, 1, 0, 0\na.png, 0, 0, 1\nb é.png, 0, 1, 0\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for file in LABELS:
        Image.new("L", (4, 4)).save(tmp_path / "images" / file)
    return tmp_path / "images"


def write(path, content):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(content, path)
    elif path.suffix in (".jsonl", ".manifest"):
        path.write_text("".join(json.dumps(record) + "\n" for record in content))
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def read(source, labels=None, **options):
    found = read_images(source, labels, fit=Fit(), **{"class_names": NAMES} | options).labels
    return None if found is None else found.tolist()


def each(make):
    return [make(file, label) for file, label in LABELS.items()]


def with_class_names(column, names, **columns):
    features = {column: {"names": names, "_type": "ClassLabel"}}
    return pyarrow.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", each(lambda file, label: {"file_name": file, "label": NAMES.index(label)})),
        ("metadata.jsonl", each(lambda file, label: {"file_name": file, "text": "a photo", "species": label})),
        ("metadata.parquet", pyarrow.table({"file_name": list(LABELS), "label": list(LABELS.values())})),
        ("metadata.parquet", with_class_names("kind", NAMES[::-1], file_name=list(LABELS), kind=[0, 2, 1])),
        ("_classes.csv", ONE_HOT),
        ("labels.csv", ONE_HOT.replace(" 1", "1.0").replace(" 0", "0.0")),
        ("labels.csv", "id,diagnosis\na,2\nb é,0\nc,1\n"),
    ],
)
def test_a_table_of_a_usual_name_is_used(folder, name, content):
    write(folder / name, content)
    assert (read(folder), read(folder, "none")) == ([2, 0, 1], None)


def label_studio(file, label):
    done = {"result": [{"type": "choices", "value": {"choices": [label]}}]}
    cancelled = {"was_cancelled": True, "result": [{"type": "choices", "value": {"choices": ["cat"]}}]}
    return {"id": 1, "data": {"image": f"/data/upload/3/0a1b2c3d-{file}"}, "annotations": [done, cancelled]}


EXPORTS = {
    "studio.json": each(label_studio),
    "studio-min.json": each(lambda file, label: {"id": 7, "image": f"/data/local-files/?d=x/{file}", "choice": label}),
    "studio.csv": "annotator,choice,id,image\n1,y,1,/up/a.png\n1,sea lion,2,/up/b%20%C3%A9.png\n1,cat,3,/up/c.png\n",
    "cvat.xml": f"<annotations>{''.join(each('<image name={!r}><tag label={!r}/></image>'.format))}</annotations>",
    "coco.json": {
        "images": [{"id": at, "file_name": file} for at, (file, _) in ROWS],
        "annotations": [{"image_id": at, "category_id": at + 1} for at, _ in ROWS * 2],
        "categories": [{"id": at + 1, "name": label} for at, (_, label) in ROWS],
    },
    "datumaro.json": {
        "categories": {"label": {"labels": [{"name": label} for label in LABELS.values()]}},
        "items": [{"id": file[:-4], "annotations": [{"label_id": at}]} for at, (file, _) in ROWS],
    },
    "fiftyone.json": {"classes": list(LABELS.values()), "labels": {file[:-4]: at for at, (file, _) in ROWS}},
    "createml.json": each(lambda file, label: {"image": file, "annotations": [{"label": label}]}),
    "via.json": {f"{file}9": {"filename": file, "file_attributes": {"kind": label}} for file, label in LABELS.items()},
    "plain.json": LABELS,
    "output.manifest": each(lambda file, label: {"source-ref": f"s3://b/{file}", "j-metadata": {"class-name": label}}),
    "vertex.jsonl": each(lambda f, label: {"imageGcsUri": f, "classificationAnnotation": {"displayName": label}}),
    "vertex.csv": "\n".join(each("TEST,gs://bucket/{},{}".format)),
    "val.txt": "\n".join(each("{}\t{}".format)),
    "truth.csv": ONE_HOT,
    "table.parquet": pyarrow.table({"path": list(LABELS), "class": list(LABELS.values())}),
}


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_refused_by_name_until_it_is_passed(folder, name, beside):
    path = write((folder.parent if beside else folder) / name, EXPORTS[name])
    for source in (folder, folder.parent)[: 1 + beside]:
        with pytest.raises(InputError, match=f"{name}.*--labels"):
            read(source)
        assert read(source, path) == [2, 0, 1]
    assert read(folder, labels_matter=False) is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sheet.xlsx": "PK"}, r"sheet\.xlsx.*CSV"),
        ({"a.json": {}, "c.json": {}}, r"a\.json.*one picture each"),
        ({"odd.json": {"cat": ["c.png"], "y": ["a.png"]}}, r"odd\.json looks like"),
        ({"metadata.jsonl": each(lambda file, _: {"file_name": file, "text": file})}, r"\(text\).*--labels none"),
        ({"_classes.csv": ONE_HOT.replace("c.png, 1, 0", "c.png, 1, 1")}, "line 2 .*several classes"),
        ({"_classes.csv": ONE_HOT.replace("c.png, 1", "c.png, 0")}, "line 2 .*no label"),
    ],
)
def test_what_cannot_be_read_as_labels_is_named(folder, files, message):
    for name, content in files.items():
        write(folder / name, content)
    with pytest.raises(InputError, match=message):
        read(folder)


@pytest.mark.parametrize("content", ["[1, 2]", "{", '{"images": 1, "annotations": 2, "categories": 3}', "[" * 10**5])
def test_json_of_another_form_is_one_line(folder, content):
    with pytest.raises(InputError, match=r"x\.json"):
        read(folder, write(folder / "x.json", content))


def test_files_that_hold_no_labels_are_no_obstacle(folder):
    for name, text in {"list.txt": "\n".join(LABELS), "README.txt": "See a.png and c.png.", "n.txt": "0 cat"}.items():
        write(folder / name, text)
    write(folder.parent / "other.csv", "file,label\na.png,1\nc.png,1\nz.png,0\n")
    assert read(folder) is None


def test_one_tag_is_taken_from_a_multi_label_table(folder):
    write(folder / "_classes.csv", ONE_HOT.replace("a.png, 0", "a.png, 1").replace("0, 1, 0", "0, 0, 0"))
    assert read(folder, class_names=["not cat", "cat"], tag=Tag(1, "cat")) == [1, 0, 1]


def test_labels_under_another_name_in_one_file_are_not_passed_over(folder):
    picture, path = (folder / "a.png").read_bytes(), folder.parent / "set.parquet"
    write(path, pyarrow.table({"image": [picture] * 4, "id": [5, 6, 7, 8], "digit": [2, 0, 0, 2]}))
    with pytest.raises(InputError, match="--labels digit"):
        read(path)
    assert (read(path, "digit"), read(path, "none")) == ([2, 0, 0, 2], None)
    np.savez(path := folder / "set.npz", x=np.zeros((2, 4, 4), np.uint8), y_test=[0, 1])
    with pytest.raises(InputError, match="'y_test' looks like labels"):
        read(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "0 Sea Lion\n1 Cat\n2 Y\n"),
        ("labels.txt", "1. sea lion\n2. cat\n3. y"),
        ("labels.txt", "2: y\n\n0: sea lion\n1: cat"),
        ("labels.txt", "sea lion\t0\ncat\t1\ny\t2"),
        ("synset.txt", "n02077923 sea lion\nn02123045 tabby, cat\nn00000001 y"),
        ("words.txt", "c0\tsea lion\nc1\tcat\nc2\ty"),
        ("signs.csv", 'ClassId,SignName\n0,sea lion\n1,"cat, tabby"\n2,y'),
        ("imagenet.txt", "{0: 'sea lion',\n 1: \"cat, it's a cat\",\n 2: 'y'}"),
        ("index.json", '{"0": ["n02077923", "sea_lion"], "1": ["n02123045", "cat"], "2": ["n00000001", "y"]}'),
        ("class_to_idx.json", '{"cat": 1, "sea lion": 0, "y": 2}'),
        ("config.json", '{"hidden_size": 8, "id2label": {"0": "sea lion", "1": "cat", "2": "y"}}'),
        ("list.json", json.dumps(NAMES)),
        ("data.yaml", "path: x\nnames:\n  0: sea lion\n  1: cat\n  2: y\n"),
    ],
)
def test_class_lists_as_they_are_published(tmp_path, name, text):
    names = read_class_list(write(tmp_path / name, text))
    assert (len(names), [NameIndex(names).find(name) for name in NAMES]) == (3, [{0}, {1}, {2}])


@pytest.mark.parametrize("text", ["20 km/h\n30 km/h", "1 star\n2 stars\n3 stars", "0\n1\n2", "name\nlabel\nid"])
def test_names_that_only_look_numbered_stay_whole(tmp_path, text):
    assert read_class_list(write(tmp_path / "names.txt", text)) == text.split("\n")


def test_either_side_may_have_the_ids_and_synonyms():
    assert NameIndex(["n02077923 sea lion", "n02123045 tabby"]).find("n02123045") == {1}
    short = NameIndex(["sea lion", "tabby"])
    assert short.find("tabby, tabby cat") == short.find("1 Tabby") == short.find("n02123045 tabby, tabby cat") == {1}
    assert not short.find("tiger cat")


def test_imagenet_with_and_without_a_background_class():
    from timm.data import ImageNetInfo

    names = list(ImageNetInfo().label_descriptions())
    longer = fit_to_outputs(names, 1001)
    assert NameIndex(longer).find("n01443537") == NameIndex(longer).find("goldfish") == {2}
    assert fit_to_outputs(longer, 1000) == fit_to_outputs(names, 1000) == names
