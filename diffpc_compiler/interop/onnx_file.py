"""An ONNX file that has been loaded and checked, with its inputs and outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_classifiers import scores_and_classes
from diffpc_compiler.interop.terms import Sizes, Unsupported

MOST_NAMED = 10


@dataclass(frozen=True)
class OnnxInput:
    name: str
    dtype: np.dtype[Any]
    batch: int | None
    """The only number of samples that it takes, if that is fixed."""
    shape: Sizes
    """That of one sample."""


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    model: ModelProto
    constants: Mapping[str, Array]
    inputs: tuple[OnnxInput, ...]
    outputs: Mapping[str, str]
    """By the name that it is declared with, the value that holds each one's numbers."""
    vocabulary: Vocabulary

    @property
    def batch(self) -> int | None:
        return next((each.batch for each in self.inputs if each.batch), None)

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.inputs]


def open_onnx(path: Path) -> OnnxFile:
    model, constants = _load(path), {}
    for tensor in model.graph.initializer:
        with blaming(path, f"the tensor {tensor.name!r}"):
            constants[tensor.name] = numpy_helper.to_array(tensor)
    inputs = tuple(_input(path, each) for each in model.graph.input if each.name not in constants)
    with blaming(path, "its class labels"):
        outputs, vocabulary = scores_and_classes(model.graph, constants)
    if not (inputs and outputs):
        raise DataError(f"{path} has no {'output' if inputs else 'input'}")
    vocabulary = vocabulary if len(outputs) == 1 else Vocabulary()
    return OnnxFile(path, model, constants, inputs, outputs, vocabulary)


def _input(path: Path, value: ValueInfoProto) -> OnnxInput:
    name, declared = value.name, value.type.tensor_type
    sizes = [d.dim_value for d in declared.shape.dim]
    if len(sizes) < 2 or min(sizes[1:]) < 1:
        raise DataError(
            f"{path}: the input {name!r} has the shape {[size or '?' for size in sizes]}. "
            "Export it with a batch axis first, and with fixed sizes after that"
        )
    with blaming(path, f"the input {name!r}"):
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(declared.elem_type))
        if dtype.kind not in "biuf":
            raise Unsupported(f"its type is {dtype}. Export it with floats or integers")
    return OnnxInput(name, dtype, sizes[0] if sizes[0] > 0 else None, tuple(sizes[1:]))


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that these values depend on."""
    wanted, found = set(outputs), []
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
