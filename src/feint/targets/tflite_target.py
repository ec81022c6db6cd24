"""A `.tflite` file, run by LiteRT one image at a time, as on a phone."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import xxhash
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import Model
from flatbuffers.table import Table
from numpy.typing import NDArray

from feint.errors import InputError
from feint.targets.base import ModelOptions
from feint.targets.conventions import nearest_convention
from feint.targets.failures import refusing
from feint.targets.feed import Feed
from feint.targets.local import Classes, LocalTarget, model_threads
from feint.targets.metadata import Metadata
from feint.targets.signature import Signature
from feint.threat import WHITE

# Positions of fields in LiteRT's metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS, _UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD = 3, 2, 4, 0, 1, 0, 1
_NORMALISATION = 1


class TfliteTarget(LocalTarget):
    part_size = 1

    def __init__(self, path: Path, options: ModelOptions) -> None:
        content = path.read_bytes()
        with refusing(f"LiteRT cannot load {path}"):
            self._interpreter = Interpreter(model_content=content, num_threads=model_threads())
            metadata, normalisation = Metadata.read(str(path), _packed_properties(path)), _normalisation(content)
        inputs = self._interpreter.get_input_details()
        if len(inputs) != 1:
            raise InputError(f"{path} must have one input, the images, but has {len(inputs)}; wrap it in file.py:NAME")
        self._input = inputs[0]
        self._outputs = {output["name"]: output for output in self._interpreter.get_output_details()}
        dims = tuple(side if side > 0 else None for side in self._input["shape_signature"].tolist())
        signature = Signature.read(str(path), dims, options.layout)
        widths = {int(output["shape"][-1]) for output in self._outputs.values() if len(output["shape"]) > 1}
        width = widths.pop() if len(widths) == 1 else None
        classes = Classes(metadata.class_names(width), width=width, outputs=list(self._outputs))
        feed = Feed(signature.layout)
        if not (options.scale or options.mean or options.std):
            feed = self._own_feed(feed, normalisation)
        super().__init__(str(path), options, feed, signature, classes)
        self.fit, self.digest = metadata.fit(self.fit), xxhash.xxh3_128_hexdigest(content)
        self._shape: tuple[int, ...] | None = None

    def _own_feed(self, plain: Feed, normalisation: list[tuple[float, ...]] | None) -> Feed:
        """A quantised input tells its range, since that was measured on the images that the model was trained for."""
        step, zero = self._input["quantization"]
        if normalisation and not step:
            return replace(plain, scale=WHITE, mean=normalisation[0], std=normalisation[1])
        if np.dtype(self._input["dtype"]).kind == "f":
            return plain
        limits = np.iinfo(self._input["dtype"])
        if not step:
            return replace(plain, scale=WHITE, mean=(128,) if limits.dtype == np.int8 else None)
        low, high = (limits.min - zero) * step, (limits.max - zero) * step
        if normalisation:
            usual = replace(plain, scale=WHITE, mean=normalisation[0], std=normalisation[1])
        else:
            usual = nearest_convention(low, high).applied_to(plain)
        ends = usual(np.array([0, WHITE], np.uint8).reshape(2, 1, 1, 1).repeat(len(usual.mean or "1"), axis=1))
        # Where the levels are the pixels' own to within rounding, apps copy the pixels in.
        if limits.bits == 8 and np.abs(ends.reshape(2, -1) - [[low], [high]]).max() <= 1.5 * step:
            return replace(plain, scale=high - low, mean=(-low,))
        return usual

    def _run(self, batch: NDArray[Any]) -> Any:
        interpreter, kind = self._interpreter, np.dtype(self._input["dtype"])
        if batch.shape != self._shape:
            interpreter.resize_tensor_input(self._input["index"], batch.shape)
            interpreter.allocate_tensors()
            self._shape = batch.shape
        if kind.kind != "f":
            step, zero = self._input["quantization"]
            batch = (batch / (step or 1) + zero).round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
        interpreter.set_tensor(self._input["index"], batch.astype(kind))
        interpreter.invoke()
        return {name: _real(interpreter.get_tensor(out["index"]), out) for name, out in self._outputs.items()}


def _real(values: NDArray[Any], output: dict[str, Any]) -> NDArray[Any]:
    step, zero = output["quantization"]
    return (values.astype(np.float32) - zero) * step if step else values


def _packed_properties(path: Path) -> dict[str, Any]:
    """Exporters append a zip: Ultralytics with its metadata, Model Maker and MediaPipe with the labels."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        files = {entry.filename: entry for entry in archive.infolist() if entry.file_size < 2**24}
        if "metadata.json" in files:
            return dict(json.loads(archive.read("metadata.json")))
        lists = [name for name in files if name.endswith(".txt")]
        return {"names": archive.read(lists[0]).decode("utf-8-sig").rstrip().splitlines()} if lists else {}


def _normalisation(content: bytes) -> list[tuple[float, ...]] | None:
    """The input's mean and deviation, on 0 to 255, from the model's own metadata."""
    model = Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() != b"TFLITE_METADATA":
            continue
        buffer = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
        tables = [Table(buffer, int.from_bytes(buffer[:4], "little"))]
        for field in (_SUBGRAPHS, _INPUTS, _PROCESS_UNITS):
            tables = _tables_in(tables[0], field) if tables else []
        for unit in tables:
            if (kind := _offset(unit, _UNIT_KIND)) and buffer[unit.Pos + kind] == _NORMALISATION:
                options = Table(buffer, unit.Indirect(unit.Pos + _offset(unit, _UNIT_OPTIONS)))
                floats = flatbuffers.number_types.Float32Flags
                return [tuple(options.GetVectorAsNumpy(floats, _offset(options, at)).tolist()) for at in (_MEAN, _STD)]
    return None


def _offset(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _tables_in(table: Table, field: int) -> list[Table]:
    offset = _offset(table, field)
    places = range(table.VectorLen(offset)) if offset else ()
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * place)) for place in places]
