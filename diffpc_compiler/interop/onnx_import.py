"""An ONNX file as a model that DiffPC can run and train."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from diffpc_compiler import api
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.adapting import choose_settings, score_scale
from diffpc_compiler.interop.probes import activities, probes
from diffpc_compiler.interop.writing import write_layers
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.support.extras import require
from diffpc_dsl import SourceError

PROBES = 512
LOSSES = {"": "", "Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
LOGITS = 0.75
"""Outputs that spread wider than this within a sample are no scores between 0 and 1."""


@dataclass(frozen=True)
class Imported:
    model: Model
    """On the float target."""
    scale: float | None
    """The factor that turned logits into scores. None if the outputs are the file's own."""
    last: str
    """The last operator, if it became the output's `softmax` or `sigmoid`."""


def input_shape(path: Path) -> tuple[int, ...]:
    """The shape of one sample of an ONNX model's input."""
    require("onnx")
    from diffpc_compiler.interop.onnx_reader import read_input_shape

    return read_input_shape(path)


def import_onnx(
    path: str | Path,
    *,
    x: object | None = None,
    input_range: tuple[float, float] = Network.input_range,
    classifier: bool | None = None,
) -> Imported:
    """`x` holds typical inputs, on which the schedule is chosen.

    A last softmax or sigmoid chooses the loss. Without one, the squared error pulls a
    `classifier`'s outputs to 0 and 1, far from its logits. So they are rescaled, which keeps their
    order. By default, that is done if the graph ends in a vector that looks like logits.
    """
    require("onnx")
    from diffpc_compiler.interop.onnx_reader import read_onnx

    output, last = read_onnx(Path(path))
    network, weights = _network(Path(path), output, LOSSES[last], input_range)
    inputs, scale = probes(network, x, PROBES), None
    seen = activities(network, weights, inputs)
    if not all(np.isfinite(values).all() for values in seen.values()):
        raise DataError(f"{path}: its activations overflow on inputs in {list(input_range)}")
    logits = seen[network.output.name]
    if classifier is None:
        classifier = len(output.shape) == 1 and logits.std(axis=1).mean() > LOGITS
    if classifier and not last and output.size > 1:
        scale = score_scale(logits)
        network, weights = _network(Path(path), _scores(output, scale), "", input_range)
        seen = activities(network, weights, inputs)
    network = replace(network, settings=choose_settings(network, weights, seen))
    model = api.compile(network, "float")
    model.set_weights(weights)
    return Imported(model, scale, last)


def _scores(logits: terms.Term, scale: float) -> terms.Term:
    """scale · logits + 1/K. Centring them too, where that is free, makes each sample's sum 1."""
    if logits.op == "dense":
        weight, bias = (values - values.mean(axis=0) for values in (logits.weight, logits.bias))
        logits = replace(logits, weight=weight, bias=bias)
    scores = np.ones(logits.shape[0])
    return terms.affine(logits, scale * scores, scores / logits.size)


def _network(
    path: Path, output: terms.Term, loss: str, input_range: tuple[float, float]
) -> tuple[Network, dict[str, Array]]:
    try:
        text, values = write_layers(output, loss, input_range)
        network = parse_network(text, filename="the imported network")
        weights = Tensors(network.parameter_shapes())
        weights.assign(values)
    except (terms.Unsupported, SourceError, DataError) as error:
        raise DataError(f"cannot import {path}: {error}") from None
    return replace(network, places={}), dict(weights)
