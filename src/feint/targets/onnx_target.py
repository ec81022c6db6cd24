"""An ONNX file, run by onnxruntime."""

import logging
import os
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from feint import ranks
from feint.errors import InputError
from feint.images.stacking import usable_cores
from feint.targets.base import ModelOptions
from feint.targets.failures import refusing
from feint.targets.local import LocalTarget
from feint.targets.onnx_graph import OnnxGraph
from feint.targets.signature import fixed_batch

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4
_CPU_PART = 40
"""A CPU is quickest while the activations stay in its cache."""


class OnnxTarget(LocalTarget):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        graph = OnnxGraph(path)
        signature = graph.signature(options.layout)
        super().__init__(str(path), options, graph.feed(signature), signature, graph.class_names())
        source: str | bytes = str(path)
        batch = signature.batch if signature else None
        if batch and batch > 1:
            if (freed := graph.with_any_batch(batch)) is None:
                raise fixed_batch(self.name, batch)
            source = freed.SerializeToString()
        elif batch == 1 or graph.assumes_one_image():
            self.part_size = 1

        self._input = graph.input_name
        self._outputs = [output.name for output in graph.model.graph.output]
        if options.output is not None:
            if options.output not in self._outputs:
                raise InputError(f"{path} has no output {options.output!r}, only {', '.join(self._outputs)}")
            self._outputs = [options.output]
        with refusing(f"onnxruntime cannot load {path}"):
            self._session = _start_session(source, options.device)
            self.digest = graph.digest()
        if _CUDA not in self._session.get_providers():
            self.part_size = min(self.part_size, _CPU_PART)

    def _run(self, batch: NDArray[Any]) -> Any:
        return dict(zip(self._outputs, self._session.run(self._outputs, {self._input: batch}), strict=True))


def _start_session(source: str | bytes, device: str) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    # Left alone, onnxruntime takes every core of the machine and spins on them between calls, which starves torch.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    asked = os.environ.get("OMP_NUM_THREADS", "")
    settings.intra_op_num_threads = int(asked) if asked.isdecimal() else usable_cores()

    providers: list[Any] = ["CPUExecutionProvider"]
    wants_cuda = device.startswith("cuda")
    tries_cuda = (wants_cuda or device == "auto") and _CUDA in onnxruntime.get_available_providers()
    if tries_cuda:
        # TF32 would change answers near a boundary, and a full search would repeat for every new batch size.
        number = int(device.partition(":")[2] or ranks.gpu())
        cuda = {"device_id": number, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, (_CUDA, cuda))
    session = onnxruntime.InferenceSession(source, settings, providers)
    # Its fallback would run a failed batch again, uncounted.
    session.disable_fallback()
    if (wants_cuda or tries_cuda) and _CUDA not in session.get_providers():
        cause = "onnxruntime could not start CUDA" if tries_cuda else "onnxruntime-gpu is not installed"
        logging.getLogger(__name__).warning("The ONNX model runs on the CPU: %s.", cause)
    return session
