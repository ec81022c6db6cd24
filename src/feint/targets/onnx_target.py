"""An ONNX file, run by onnxruntime."""

import logging
from pathlib import Path
from typing import Any

import onnxruntime
import xxhash
from numpy.typing import NDArray

from feint import ranks
from feint.errors import InputError
from feint.targets.base import ModelOptions
from feint.targets.failures import refusing
from feint.targets.local import LocalTarget, model_threads
from feint.targets.onnx_graph import OnnxGraph
from feint.targets.signature import fixed_batch

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4
_TAG_ADVICE = "to choose a tag by name, list the names with --classes FILE"
_GPU_ADVICE = (
    "onnxruntime-gpu is not installed, or onnxruntime has overwritten it;"
    " pip uninstall both, then pip install 'onnxruntime-gpu[cuda,cudnn]'"
)
_CPU_PART = 40
"""A CPU is quickest while the activations stay in its cache."""


class OnnxTarget(LocalTarget):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        graph = OnnxGraph(path)
        signature = graph.signature(options.layout)
        feed = graph.feed(signature, scale_is_given=options.scale is not None)
        super().__init__(str(path), options, feed, signature, graph.classes())
        self.path, self.fit = path, graph.metadata.fit(self.fit)
        source: str | bytes = str(path)
        batch = signature.batch if signature else None
        if batch and batch > 1:
            if (freed := graph.with_any_batch(batch)) is None:
                raise fixed_batch(self.name, batch)
            source = freed.SerializeToString()
        if batch == 1 or (not batch and graph.assumes_one_image()) or graph.mixes_the_batch():
            self.part_size = 1

        self._input = graph.input_name
        self._outputs = [output.name for output in graph.model.graph.output]
        if (wanted := self.choice.output) is not None:
            if wanted not in self._outputs:
                raise InputError(f"{path} has no output {wanted!r}, only {', '.join(self._outputs)}; {_TAG_ADVICE}")
            self._outputs = [wanted]
        with refusing(f"onnxruntime cannot load {path}"):
            self._session = _start_session(source, options.device)
            self.digest = graph.digest()
        if self.feed != graph.plain_feed(signature).overridden_by(options):
            # A run that fed this file without its metadata had another model's answers.
            self.digest = xxhash.xxh3_128_hexdigest(f"{self.digest} with its metadata".encode())
        if _CUDA not in self._session.get_providers():
            self.part_size = min(self.part_size, _CPU_PART)

    def _run(self, batch: NDArray[Any]) -> Any:
        return dict(zip(self._outputs, self._session.run(self._outputs, {self._input: batch}), strict=True))


def _start_session(source: str | bytes, device: str) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    # Left alone, onnxruntime takes every core of the machine and spins on them between calls, which starves torch.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.intra_op_num_threads = model_threads()

    providers: list[Any] = ["CPUExecutionProvider"]
    wants_cuda = device.startswith("cuda")
    tries_cuda = (wants_cuda or device == "auto") and _CUDA in onnxruntime.get_available_providers()
    if tries_cuda:
        onnxruntime.preload_dlls()  # finds the CUDA and cuDNN that pip installed
        # TF32 would change answers near a boundary, and a full search would repeat for every new batch size.
        number = int(device.partition(":")[2] or ranks.gpu())
        cuda = {"device_id": number, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, (_CUDA, cuda))
    session = onnxruntime.InferenceSession(source, settings, providers)
    # Its fallback would run a failed batch again, uncounted.
    session.disable_fallback()
    if (wants_cuda or tries_cuda) and _CUDA not in session.get_providers():
        cause = "onnxruntime could not start CUDA" if tries_cuda else _GPU_ADVICE
        logging.getLogger(__name__).warning("The ONNX model runs on the CPU: %s.", cause)
    return session
