"""Parquet files in the Hugging Face layout."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feint.errors import InputError
from feint.images.columns import IMAGE, find_class_columns, find_column
from feint.images.imageset import ImageSet
from feint.images.request import Request, row_ids
from feint.images.stacking import stack_pictures
from feint.threat import Ints

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class _Layout:
    image: str
    label: str | None
    target: str | None
    class_names: list[str] | None


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def read_parquet(paths: list[Path], request: Request) -> ImageSet:
    """Rows are numbered on through the shards."""
    import pyarrow

    try:
        return _read(paths, request)
    except pyarrow.ArrowException as error:
        raise InputError(f"cannot read {request.name}: {str(error).splitlines()[0]}") from error


def _read(paths: list[Path], request: Request) -> ImageSet:
    layout, count = None, 0
    columns: dict[str | None, list[Any]] = {}
    for path in paths:
        with _open(path) as shard:
            own = _read_layout(shard.schema_arrow, path)
            if own != (layout := layout or own):
                raise InputError(f"{path} and {paths[0]} differ in their columns or class names")
            count += shard.metadata.num_rows
            for column in filter(None, (layout.label, layout.target)):
                columns.setdefault(column, []).extend(shard.read([column], use_threads=False)[column].to_pylist())
    assert layout
    rows, names = request.sample(count), layout.class_names
    labels = request.pick_labels(columns.get(layout.label), rows, count, names)
    targets = request.pick(columns.get(layout.target), rows, count, names)
    pictures = _encoded_pictures(paths, layout.image, rows)
    pixels = stack_pictures(pictures, len(rows), lambda at: f"row {rows[at]} of {request.name}", request)
    return ImageSet(pixels, row_ids(rows), labels, targets, None if request.class_names else names)


def _open(path: Path) -> Any:
    import pyarrow.parquet

    try:
        # A buffer makes pyarrow stream a row group, rather than hold all of it.
        return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{path} is cut short or is no Parquet file; was it fully downloaded?") from error


def _read_layout(schema: Any, path: Path) -> _Layout:
    import pyarrow

    def holds_bytes(kind: Any) -> bool:
        if pyarrow.types.is_struct(kind):
            return any(field.name == "bytes" for field in kind)
        return kind in (pyarrow.binary(), pyarrow.large_binary(), pyarrow.binary_view())

    encoded = [field.name for field in schema if holds_bytes(field.type)]
    image = encoded[0] if len(encoded) == 1 else find_column(encoded, IMAGE)
    if image is None:
        raise InputError(f"{path} needs one column `image` of encoded pictures, but has {', '.join(schema.names[:8])}")
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        names = {column: list(map(str, feature["names"])) for column, feature in features.items() if "names" in feature}
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"the class names in the metadata of {path} are damaged: {error}") from error
    label, target = find_class_columns(schema.names)
    if label is None and len(classes := names.keys() & set(schema.names) - {target}) == 1:
        (label,) = classes
    return _Layout(image, label, target, names.get(label or target))


def _encoded_pictures(paths: list[Path], column: str, rows: Ints) -> Iterator[bytes]:
    """Row groups that hold none of `rows` are not read."""
    start = 0
    for path in paths:
        with _open(path) as shard:
            for group in range(shard.num_row_groups):
                count = shard.metadata.row_group(group).num_rows
                if len(_within(rows, start, count)):
                    at = start
                    for batch in shard.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
                        wanted, cells = _within(rows, at, len(batch)), batch[0]
                        for row in wanted.tolist():
                            yield _bytes_of(cells[row - at].as_py(), row, path)
                        at += len(batch)
                start += count


def _within(rows: Ints, start: int, count: int) -> Ints:
    first, last = np.searchsorted(rows, (start, start + count))
    return rows[first:last]


def _bytes_of(cell: Any, row: int, path: Path) -> bytes:
    encoded = cell["bytes"] if isinstance(cell, dict) else cell
    if not isinstance(encoded, bytes):
        raise InputError(f"row {row}, in {path}, holds no picture; a path alone is not followed")
    return encoded
