"""TorchScript files. torch no longer offers a public way to load them, but users still have them."""

import warnings
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch.jit._serialization import load

from feint.images import Fit
from feint.images.class_lists import parse_literal
from feint.targets.failures import refusing
from feint.targets.metadata import Metadata
from feint.targets.network import Network


def load_torchscript(path: Path, device: torch.device) -> Network:
    extra: dict[str, Any] = {"config.txt": b""}  # where Ultralytics keeps its metadata
    with refusing(f"torch cannot load the TorchScript file {path}"), warnings.catch_warnings(action="ignore"):
        module = load(path, device, _extra_files=extra).eval()
    properties = parse_literal(extra["config.txt"].decode(errors="replace"))
    metadata = Metadata.read(str(path), properties if isinstance(properties, dict) else {})
    # A frozen module holds its weights as constants of its graph, so only the file has them all.
    digest = xxhash.xxh3_128_hexdigest(path.read_bytes())
    return Network(str(path), module, metadata.fit(Fit()), class_names=metadata.class_names(None), file_digest=digest)
