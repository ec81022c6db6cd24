"""Parquet files in the Hugging Face layout."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from feint.errors import InputError
from feint.images.columns import FILE, IMAGE, find_class_columns, find_column, plain
from feint.images.imageset import ImageSet
from feint.images.request import Request, row_ids
from feint.images.stacking import stack_pictures
from feint.threat import Ints

_ROWS_AT_ONCE = 256
_CLASS_TYPES = re.compile(r"u?int|bool|(large_)?string|dictionary")
_NO_CLASSES = ("width", "height", "split", "source", "license", "format")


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
    with _explained(request.name):
        return _read(paths, request)


def holds_pictures(path: Path) -> bool:
    with _explained(str(path)), _open(path) as file:
        return bool(_encoded_columns(file.schema_arrow))


def read_label_records(path: Path) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """The rows of a table about pictures that lie elsewhere, and the class names of its columns."""
    with _explained(str(path)), _open(path) as file:
        schema = file.schema_arrow
        wanted = [name for name in schema.names if name not in _encoded_columns(schema)]
        return file.read(wanted, use_threads=False).to_pylist(), _class_names(schema, path)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except pyarrow.ArrowException as error:
        raise InputError(f"cannot read {name}: {str(error).splitlines()[0]}") from error


def _read(paths: list[Path], request: Request) -> ImageSet:
    layout, count = None, 0
    columns: dict[str | None, list[Any]] = {}
    with _open(paths[0]) as first:
        chosen = _chosen_label(first, paths[0], request)
    request = replace(request, labels=None) if chosen else request
    for path in paths:
        with _open(path) as shard:
            own = _read_layout(shard.schema_arrow, path, chosen)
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
    return ImageSet(pixels, row_ids(rows), labels, targets, None if request.class_names or request.tag else names)


def _open(path: Path) -> Any:
    import pyarrow.parquet

    try:
        # A buffer makes pyarrow stream a row group, rather than hold all of it.
        return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{path} is cut short or is no Parquet file; was it fully downloaded?") from error


def _chosen_label(shard: Any, path: Path, request: Request) -> str | None:
    """The column that `--labels` names. Without a usual one, a column that looks like classes is not passed over."""
    schema = shard.schema_arrow
    if request.table and str(request.table) in schema.names:
        return str(request.table)
    if not request.expects_own_labels or (layout := _read_layout(schema, path, None)).label:
        return None
    for name in schema.names:
        kind = str(schema.field(name).type)
        if name != layout.target and plain(name) not in (*FILE, *_NO_CLASSES) and _CLASS_TYPES.match(kind):
            values = shard.read([name], use_threads=False)[name].to_pylist()
            if 1 < len(set(values)) < max(3, len(values) * 3 / 4):
                raise InputError(
                    f"{path} has no column `label`, but {name!r} looks like classes; use it with --labels {name},"
                    " or audit without labels with --labels none"
                )
    return None


def _encoded_columns(schema: Any) -> list[str]:
    import pyarrow

    def holds_bytes(kind: Any) -> bool:
        if pyarrow.types.is_struct(kind):
            return any(field.name == "bytes" for field in kind)
        return kind in (pyarrow.binary(), pyarrow.large_binary(), pyarrow.binary_view())

    return [field.name for field in schema if holds_bytes(field.type)]


def _class_names(schema: Any, path: Path) -> dict[str, list[str]]:
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        # A column of lists describes its items one level down.
        items = {
            name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features.items()
        }
        return {column: list(map(str, item["names"])) for column, item in items.items() if "names" in item}
    except (ValueError, AttributeError, TypeError, IndexError) as error:
        raise InputError(f"the class names in the metadata of {path} are damaged: {error}") from error


def _read_layout(schema: Any, path: Path, chosen_label: str | None) -> _Layout:
    encoded, names = _encoded_columns(schema), _class_names(schema, path)
    image = encoded[0] if len(encoded) == 1 else find_column(encoded, IMAGE)
    if image is None:
        raise InputError(f"{path} needs one column `image` of encoded pictures, but has {', '.join(schema.names[:8])}")
    label, target = find_class_columns(schema.names)
    label, target = chosen_label or label, None if target == chosen_label else target
    if label is None and len(classes := names.keys() & set(schema.names) - {target}) == 1:
        (label,) = classes
    return _Layout(image, label, target, names.get(label or target or ""))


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
