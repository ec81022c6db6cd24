"""Telling what kind of model was given. Each kind's libraries are imported only when it is met."""

import math
import os
import re
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from feint.devices import check_device, pick_device
from feint.errors import InputError
from feint.images import Shape
from feint.redaction import without_secrets
from feint.targets.base import ModelOptions, Target
from feint.targets.function import FunctionTarget, name_of
from feint.targets.pyfile import load_object

if TYPE_CHECKING:
    from torch import nn

    from feint.targets.http import ServerOptions
    from feint.targets.network import Network

_URL = re.compile(r"https?://", re.IGNORECASE)
_PYTHON_NAME = re.compile(r"(.+\.py):([^:/\\]+)")
_FORMS = "x.onnx, x.tflite, x.pt2, a TorchScript file, timm:NAME, hf:OWNER/NAME, a URL or file.py:NAME"
_FROM_KERAS = (
    "is a Keras or TensorFlow model; export it with model.export('model.onnx', format='onnx'),"
    " or python -m tf2onnx.convert --saved-model FOLDER --output model.onnx, and pass model.onnx"
)
_FROM_SCIKIT_LEARN = (
    "export it with skl2onnx.to_onnx(model, X[:1].astype('float32')) and pass the .onnx file, or pass a function:"
    " def predict(x): return [dict(zip(model.classes_, row)) for row in model.predict_proba(x.reshape(len(x), -1))]"
)
_ADVICE = {
    (".h5", ".hdf5", ".keras", ".pb"): _FROM_KERAS,
    (".pkl", ".pickle", ".joblib", ".sav", ".skops"): (
        f"needs its library's code, so load it in a Python file; if it is from scikit-learn, {_FROM_SCIKIT_LEARN}"
    ),
    (".pt", ".pth", ".ckpt", ".safetensors", ".bin"): (
        "is no TorchScript file, so it needs its network's code: load it in a Python file, and pass file.py:NAME"
        " (from Ultralytics: yolo export model=best.pt format=onnx)"
    ),
}


def open_target(model: Any, options: ModelOptions, server: ServerOptions | None = None) -> Target:
    """Open the audited model. No image is sent to it."""
    check_device(options.device)
    if options.scale is not None and not 0 < options.scale < math.inf:
        raise InputError(f"--scale is the value of white, such as 1 or 255, not {options.scale}")
    target = _open(model, options, server)
    if server and server.upload and not target.takes_files:
        target.close()
        raise InputError(f"--upload is for a server that takes image files; for {target.name}, use --pipeline jpeg:Q")
    if options.size:
        if target.fit.size not in (None, options.size) and not target.fit.resize:
            height, width = target.fit.size or ()
            raise InputError(f"{target.name} takes images of {height}×{width}, so --size must be {height}x{width}")
        library = target.fit.library if options.size == target.fit.size else None
        target.fit = replace(target.fit, size=options.size, resize=True, library=library)
    return target


def open_surrogate(model: Any, shape: Shape, options: ModelOptions) -> tuple[str, nn.Module]:
    """A name, and a frozen module on `options.device`, from float NCHW images of `shape` in [0, 1] to logits."""
    from feint.targets.surrogate import as_surrogate

    if isinstance(model, str) and _URL.match(model):
        raise InputError("a surrogate needs gradients, which a server does not give")
    if _model_file(model, ".tflite"):
        raise InputError("a surrogate needs gradients, which a .tflite file does not give")
    if path := _model_file(model, ".onnx"):
        from feint.targets.onnx_conversion import convert_onnx

        network: Network = convert_onnx(path)
    else:
        name, found = _load(model, options)
        if callable(found):
            raise InputError(f"a surrogate needs gradients, so {name} must be a torch module, not a plain callable")
        network = found
    return network.name, as_surrogate(network, shape, pick_device(options.device))


def _open(model: Any, options: ModelOptions, server: ServerOptions | None) -> Target:
    if isinstance(model, str) and _URL.match(model):
        from feint.targets.http import open_server

        return open_server(model, options, server)
    if path := _model_file(model, ".onnx"):
        from feint.targets.onnx_target import OnnxTarget

        return OnnxTarget(path, options)
    if path := _model_file(model, ".tflite"):
        try:
            from feint.targets.tflite_target import TfliteTarget
        except ModuleNotFoundError as error:
            raise InputError(f"{path} needs LiteRT: install feint with its tflite extra") from error
        return TfliteTarget(path, options)
    name, found = _load(model, options)
    if callable(found):
        target = FunctionTarget(name, found, options)
        if isinstance(model, str | os.PathLike) and (match := _PYTHON_NAME.fullmatch(os.fspath(model))):
            target.code_digest = xxhash.xxh3_128_hexdigest(_existing(match[1]).read_bytes())
        return target
    from feint.targets.torch_target import TorchTarget

    return TorchTarget(found, options)


def _load(model: Any, options: ModelOptions) -> tuple[str, Network | Any]:
    """A name, with a Network for whatever torch runs and otherwise a callable."""
    if not isinstance(model, str | os.PathLike):
        return _from_object(name_of(model), model, options)
    written = os.fspath(model)
    if written.startswith(("timm:", "hf:")):
        from feint.targets.hubs import load_from_hub

        return written, load_from_hub(written, offline=options.offline)
    if match := _PYTHON_NAME.fullmatch(written):
        path = _existing(match[1])
        return _from_object(written, load_object(path, match[2]), options, code=path.read_bytes())
    if exported := _model_file(model, ".pt2"):
        from feint.targets.exported import load_exported

        return written, load_exported(exported, pick_device(options.device))
    if _is_torchscript(path := Path(written).expanduser()):
        from feint.targets.torchscript import load_torchscript

        return written, load_torchscript(path, pick_device(options.device))
    raise InputError(_what_to_give(written))


def _is_torchscript(path: Path) -> bool:
    """By content, since checkpoints have the same suffixes."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.split("/")[1:] == ["constants.pkl"] for name in archive.namelist())
    return False


def _what_to_give(written: str) -> str:
    shown = without_secrets(written)
    if shown != written or "//" in written:
        return f"a model's URL starts with http:// or https://, unlike {shown!r}"
    if written.endswith(".py"):
        return f"say which object in the file is the model, as in {written}:model"
    if os.path.lexists(Path(written, "saved_model.pb")):
        return f"{written} {_FROM_KERAS}"
    advice = next((advice for suffixes, advice in _ADVICE.items() if written.lower().endswith(suffixes)), None)
    return f"{written} {advice}" if advice else f"a model is {_FORMS}, not {written!r}"


def _from_object(name: str, model: Any, options: ModelOptions, code: bytes = b"") -> tuple[str, Network | Any]:
    # An object can only be torch's if torch has been imported.
    if torch := sys.modules.get("torch"):
        if isinstance(model, torch.nn.Module):
            from feint.targets.network import Network

            return name, Network(name, model, borrowed=True, code=code)
        if isinstance(model, torch.export.ExportedProgram):
            from feint.targets.exported import from_program

            return name, from_program(name, model, pick_device(options.device))
    if isinstance(model, type):
        raise InputError(f"{name} is a class; the model must be an instance of it, with its weights loaded")
    if hasattr(model, "fit") and hasattr(model, "predict") and not callable(model):
        raise InputError(f"{name} is a scikit-learn estimator; {_FROM_SCIKIT_LEARN}")
    if not callable(model):
        raise InputError(f"{name} is a {type(model).__name__}, but a model is a torch module or a callable")
    return name, model


def _model_file(model: Any, suffix: str) -> Path | None:
    if isinstance(model, str | os.PathLike) and (written := os.fspath(model)).lower().endswith(suffix):
        return None if written.startswith(("timm:", "hf:")) else _existing(written)
    return None


def _existing(written: str) -> Path:
    path = Path(written).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
        raise InputError(f"the model file {without_secrets(written)} does not exist")
    if not os.access(path, os.R_OK):
        raise InputError(f"the model file {written} cannot be read: permission denied")
    return path
