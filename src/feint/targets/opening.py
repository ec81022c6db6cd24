"""Telling what kind of model was given. Each kind's libraries are imported only when it is met."""

import math
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feint.devices import check_device, pick_device
from feint.errors import InputError
from feint.images import Shape
from feint.targets.base import ModelOptions, Target
from feint.targets.function import FunctionTarget, name_of
from feint.targets.pyfile import load_object

if TYPE_CHECKING:
    from torch import nn

    from feint.targets.http import ServerOptions
    from feint.targets.network import Network

_URL = re.compile(r"https?://", re.IGNORECASE)
_PYTHON_NAME = re.compile(r"(.+\.py):([^:/\\]+)")
_WEIGHTS_ALONE = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pkl", ".h5", ".keras")


def open_target(model: Any, options: ModelOptions, server: "ServerOptions | None" = None) -> Target:
    """Open the audited model. No image is sent to it."""
    check_device(options.device)
    if options.scale is not None and not 0 < options.scale < math.inf:
        raise InputError(f"--scale is the value of white, such as 1 or 255, not {options.scale}")
    target = _open(model, options, server)
    if options.size:
        if target.fit.size not in (None, options.size) and not target.fit.resize:
            height, width = target.fit.size or ()
            raise InputError(f"{target.name} takes images of {height}×{width}, so --size must be {height}x{width}")
        target.fit = replace(target.fit, size=options.size, resize=True)
    return target


def open_surrogate(model: Any, shape: Shape, options: ModelOptions) -> tuple[str, "nn.Module"]:
    """A name, and a frozen module on `options.device`, from float NCHW images of `shape` in [0, 1] to logits."""
    from feint.targets.surrogate import as_surrogate

    if isinstance(model, str) and _URL.match(model):
        raise InputError("a surrogate needs gradients, which a server does not give")
    if path := _model_file(model, ".onnx"):
        from feint.targets.onnx_conversion import convert_onnx

        network = convert_onnx(path)
    else:
        name, found = _load(model, options)
        if callable(found):
            raise InputError(f"a surrogate needs gradients, so {name} must be a torch module, not a plain callable")
        network = found
    return network.name, as_surrogate(network, shape, pick_device(options.device))


def _open(model: Any, options: ModelOptions, server: "ServerOptions | None") -> Target:
    if isinstance(model, str) and _URL.match(model):
        from feint.targets.http import open_server

        return open_server(model, options, server)
    if path := _model_file(model, ".onnx"):
        from feint.targets.onnx_target import OnnxTarget

        return OnnxTarget(path, options)
    name, found = _load(model, options)
    if callable(found):
        return FunctionTarget(name, found, options)
    from feint.targets.torch_target import TorchTarget

    return TorchTarget(found, options)


def _load(model: Any, options: ModelOptions) -> "tuple[str, Network | Any]":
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
    if written.endswith(".py"):
        raise InputError(f"say which object in the file is the model, as in {written}:model")
    if written.lower().endswith(_WEIGHTS_ALONE):
        raise InputError(f"{written} needs its network's code: load it in a Python file, and pass file.py:NAME")
    raise InputError(f"a model is x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, a URL or file.py:NAME, not {written!r}")


def _from_object(name: str, model: Any, options: ModelOptions, code: bytes = b"") -> "tuple[str, Network | Any]":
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
    if not callable(model):
        raise InputError(f"{name} is a {type(model).__name__}, but a model is a torch module or a callable")
    return name, model


def _model_file(model: Any, suffix: str) -> Path | None:
    if isinstance(model, str | os.PathLike) and (written := os.fspath(model)).lower().endswith(suffix):
        return None if written.startswith(("timm:", "hf:")) else _existing(written)
    return None


def _existing(written: str) -> Path:
    path = Path(written).expanduser()
    if not path.is_file():
        raise InputError(f"the model file {written} does not exist")
    if not os.access(path, os.R_OK):
        raise InputError(f"the model file {written} cannot be read: permission denied")
    return path
