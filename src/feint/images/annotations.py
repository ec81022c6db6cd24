"""Labels in JSON, JSON Lines, XML or Parquet, as data set libraries and annotation tools export them."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from feint.errors import InputError
from feint.images.columns import FILE, find_column

Record = dict[str, Any]
"""One picture's fields. The tools' own forms are reduced to `file` and a list in `label`."""

JSON_LINES = (".jsonl", ".ndjson", ".manifest")
SUFFIXES = (".json", ".xml", *JSON_LINES)


def read_records(text: str, path: Path) -> list[tuple[str, Record]]:
    """Each record with its place in the file, such as `line 3`."""
    suffix = path.suffix.lower()
    try:
        if suffix in JSON_LINES:
            lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
            return [(f"line {number}", _simplified(_parse(line, number, path))) for number, line in lines]
        records = _from_cvat(text) if suffix == ".xml" else _from_json(_parse(text, 1, path))
        return [(f"entry {number}", record) for number, record in enumerate(records, 1)]
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, ElementTree.ParseError) as error:
        raise InputError(
            f"{path} is in none of the forms of annotation that feint reads ({type(error).__name__}: {error});"
            " write a CSV file with the columns `file` and `label`"
        ) from None


def _parse(text: str, first_line: int, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {first_line + error.lineno - 1} of {path} is not JSON: {error.msg}") from None


def _from_cvat(text: str) -> list[Record]:
    """A tag is about the whole picture. Without one, its boxes or shapes tell the class."""
    return [
        {"file": image.attrib["name"], "label": [part.attrib["label"] for part in image.findall("tag") or image]}
        for image in ElementTree.fromstring(text).iter("image")
    ]


def _from_json(content: Any) -> list[Record]:
    if isinstance(content, list):
        return list(map(_simplified, content))
    if {"images", "annotations", "categories"} <= content.keys():  # COCO
        names = {category["id"]: category["name"] for category in content["categories"]}
        found = defaultdict(list)
        for annotation in content["annotations"]:
            found[annotation["image_id"]].append(names[annotation["category_id"]])
        return [{"file": image["file_name"], "label": found[image["id"]]} for image in content["images"]]
    if {"items", "categories"} <= content.keys():  # Datumaro
        listed = [label["name"] for label in content["categories"]["label"]["labels"]]
        return [
            {"file": item["id"], "label": [listed[annotation["label_id"]] for annotation in item["annotations"]]}
            for item in content["items"]
        ]
    if isinstance(content.get("labels"), Mapping):  # FiftyOne
        classes = content.get("classes")
        return [
            {"file": file, "label": classes[label] if classes and isinstance(label, int) else _names(label, "label")}
            for file, label in content["labels"].items()
        ]
    entries = content.get("_via_img_metadata", content).items()
    return [_simplified({"id": key, **value} if isinstance(value, Mapping) else (key, value)) for key, value in entries]


def _simplified(record: Any) -> Record:
    if isinstance(record, list | tuple):
        file, label = record
        return {"file": file, "label": label}
    if isinstance(record.get("data"), Mapping) and "annotations" in record:  # Label Studio
        data, done = record["data"], [each for each in record["annotations"] if not each.get("was_cancelled")]
        values = [(result["type"], result.get("value", {})) for each in done for result in each["result"]]
        choices = [name for kind, value in values if kind == "choices" for name in value[kind]]
        shapes = [name for kind, value in values if kind.endswith("labels") for name in value[kind]]
        return {"file": data[find_column(data, FILE) or next(iter(data))], "label": choices or shapes}
    if "source-ref" in record:  # SageMaker Ground Truth
        jobs = [job for key, job in record.items() if key.endswith("-metadata")]
        names = [name for job in jobs for name in job.get("class-map", {"": job.get("class-name")}).values() if name]
        return {"file": record["source-ref"], "label": names}
    if "imageGcsUri" in record:  # Vertex AI
        annotations = record.get("classificationAnnotations") or record.get("classificationAnnotation")
        return {"file": record["imageGcsUri"], "label": _names(annotations, "displayName")}
    if isinstance(record.get("annotations"), list):  # Create ML
        return {**record, "label": _names(record["annotations"], "label")}
    if "file_attributes" in record:  # VGG Image Annotator
        return {"file": record["filename"], **record["file_attributes"]}
    # Label Studio's JSON-MIN wraps several choices.
    return {key: value.get("choices", value) if isinstance(value, Mapping) else value for key, value in record.items()}


def _names(annotations: Any, key: str) -> list[Any]:
    listed = annotations if isinstance(annotations, list) else [annotations]
    return [each[key] if isinstance(each, Mapping) else each for each in listed if each is not None]
