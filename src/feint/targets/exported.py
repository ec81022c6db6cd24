"""Programs from `torch.export`, and the `.pt2` files that hold them."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.fx import GraphModule, Interpreter, Node

from feint.errors import InputError
from feint.targets.failures import refusing
from feint.targets.network import Network
from feint.targets.signature import fixed_batch, grows_with_batch

_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten.reshape.default, torch.ops.aten._unsafe_view.default)


def load_exported(path: Path, device: torch.device) -> Network:
    with refusing(f"{path} is not a file from torch.export.save that this torch can load"), _quiet():
        return _as_network(str(path), torch.export.load(path), device)


def from_program(name: str, program: ExportedProgram, device: torch.device) -> Network:
    with refusing("cannot run the exported program"), _quiet():
        return _as_network(name, copy.deepcopy(program), device)


def _as_network(name: str, program: ExportedProgram, device: torch.device) -> Network:
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(program.graph_signature.user_inputs) != 1 or len(inputs) != 1:
        raise InputError(f"{name} must have one input, the images; wrap it in file.py:NAME")
    if any(map(_normalises_over_the_batch, program.graph.nodes)):
        raise InputError(f"{name} was exported in training mode, so images affect each other; export it after .eval()")
    example = inputs[0].meta["val"]
    batch, *dims = (side if isinstance(side, int) else None for side in example.shape)
    largest = None
    if batch is None and (allowed := program.range_constraints.get(example.shape[0].node.expr)) is not None:
        largest = int(min(allowed.upper, 2**31))

    module = move_to_device_pass(program, device).module(check_guards=False)
    # The shape is checked before the first query, and the batch is about to be freed.
    module.validate_inputs = False  # type: ignore[assignment]
    code = str(module.graph).encode()
    if batch and batch > 1:
        if None in dims or not _free_batch(module, example, device):
            raise fixed_batch(name, batch)
        batch = None
    declared, width = (batch, *dims), _width(program)
    return Network(name, module, declared=declared, largest_batch=largest, width=width, dtype=example.dtype, code=code)


def _width(program: ExportedProgram) -> int | None:
    outputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_outputs]
    shape: Any = getattr(outputs[0].meta.get("val"), "shape", ()) if len(outputs) == 1 else ()
    return shape[1] if len(shape) == 2 and isinstance(shape[1], int) else None


def _normalises_over_the_batch(node: Node) -> bool:
    if "batch_norm" not in str(node.target) or not (schema := getattr(node.target, "_schema", None)):
        return False
    given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | node.kwargs
    return given.get("training") is True


def _free_batch(module: GraphModule, example: torch.Tensor, device: torch.device) -> bool:
    """Rewrite reshapes that name the batch's size. True if every tensor made from the images then follows it."""
    batch, *dims = example.shape
    before = _trace_shapes(module, (batch, *dims), example.dtype, device)
    for node, shape in before.items():
        if node.target in _RESHAPES and shape[:1] == (batch,):
            node.update_arg(1, [-1, *shape[1:]])
    _expand_to_any_batch(module, batch)
    module.recompile()
    try:
        after = _trace_shapes(module, (batch + 1, *dims), example.dtype, device)
    except RuntimeError, AssertionError, ValueError:
        return False
    return all(grows_with_batch(shape, after[node], batch, batch + 1) for node, shape in before.items())


def _expand_to_any_batch(module: GraphModule, batch: int) -> None:
    """Transformers repeat a class token for each image."""
    (images,) = module.graph.find_nodes(op="placeholder")
    with module.graph.inserting_after(images):
        size = module.graph.call_function(torch.ops.aten.sym_size.int, (images, 0))
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.expand.default):
        if isinstance(sizes := node.args[1], list) and sizes[:1] == [batch]:
            node.update_arg(1, [size, *sizes[1:]])


def _trace_shapes(
    module: GraphModule, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> dict[Node, tuple[int, ...]]:
    """The shapes of all that is made from the images. The tensors are fake, so this is no query."""
    tracer = Interpreter(module, garbage_collect_values=False)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        tracer.run(torch.empty(shape, dtype=dtype, device=device), enable_io_processing=False)
    reached: dict[Node, Any] = {}
    for node in module.graph.nodes:
        if node.op == "placeholder" or any(source in reached for source in node.all_input_nodes):
            reached[node] = tracer.env[node]
    return {node: tuple(value.shape) for node, value in reached.items() if torch.is_tensor(value) and value.numel()}


@contextmanager
def _quiet() -> Iterator[None]:
    """Torch logs whole tracebacks for failures that are reported here in one line."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
