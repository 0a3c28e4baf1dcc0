"""An ONNX file that has been loaded and checked, with its one input and its one output."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, helper, numpy_helper

from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_classifiers import scores_and_classes
from diffpc_compiler.interop.terms import Sizes, Unsupported

MOST_NAMED = 10


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    model: ModelProto
    constants: Mapping[str, Array]
    input: str
    dtype: np.dtype[Any]
    batch: int | None
    """The only number of samples that it takes, if that is fixed."""
    shape: Sizes
    """That of one sample."""
    output: str
    vocabulary: Vocabulary


def open_onnx(path: Path) -> OnnxFile:
    model, constants = _load(path), {}
    for tensor in model.graph.initializer:
        with blaming(path, f"the tensor {tensor.name!r}"):
            constants[tensor.name] = numpy_helper.to_array(tensor)
    inputs = {value.name: value.type for value in model.graph.input if value.name not in constants}
    with blaming(path, "its class labels"):
        outputs, vocabulary = scores_and_classes(model.graph, constants)
    for kind, names in ("input", list(inputs)), ("output", outputs):
        if len(names) != 1:
            raise DataError(
                f"{path} has the {kind}s {names[:MOST_NAMED]}, and a network has exactly one"
            )
    ((name, declared),) = inputs.items()
    sizes = [d.dim_value for d in declared.tensor_type.shape.dim]
    if len(sizes) < 2 or min(sizes[1:]) < 1:
        raise DataError(
            f"{path}: the input {name!r} has the shape {[size or '?' for size in sizes]}. "
            "Export it with a batch axis first, and with fixed sizes after that"
        )
    with blaming(path, f"the input {name!r}"):
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type))
        if dtype.kind not in "biuf":
            raise Unsupported(f"its type is {dtype}. Export it with floats or integers")
    batch = sizes[0] if sizes[0] > 0 else None
    return OnnxFile(
        path, model, constants, name, dtype, batch, tuple(sizes[1:]), outputs[0], vocabulary
    )


def needed(nodes: Sequence[NodeProto], output: str) -> list[NodeProto]:
    """The nodes that the value depends on."""
    wanted, found = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            found.append(node)
    return found[::-1]


def is_standard(entry: Any) -> bool:
    return entry.domain in ("", "ai.onnx")


@contextmanager
def blaming(path: Path, what: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused later, by name
            yield
    except Unsupported as error:
        raise DataError(f"{path}: cannot import {what}: {error}") from None
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"{path}: {what} is malformed: {error}") from None


def _load(path: Path) -> ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # protobuf's error types differ between its back ends
        model = ModelProto()
    if not (model.graph.node and model.opset_import):
        raise DataError(
            f"{path} is cut short, damaged, or not an ONNX model. "
            "From PyTorch, write one with torch.onnx.export"
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise DataError(
            f"{path} keeps its weights in another file, which must lie whole beside it: {error}"
        ) from None
    try:
        onnx.checker.check_model(model)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise DataError(f"{path} is not valid ONNX: {str(error).splitlines()[0]}") from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model
