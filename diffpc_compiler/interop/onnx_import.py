"""An ONNX file as a model that DiffPC can run and train."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from diffpc_compiler.backend import Setup
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data.conform import as_numbers
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import Overrides, format_network, parse_network
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.adapting import choose_settings, score_scale
from diffpc_compiler.interop.equalizing import equalize
from diffpc_compiler.interop.input_units import InputUnits, Range, choose_units
from diffpc_compiler.interop.outliers import find_outliers
from diffpc_compiler.interop.probes import activities, affordable, probes
from diffpc_compiler.interop.rounding import round_weights
from diffpc_compiler.interop.sensitivity import Sensitivity, measure_sensitivity
from diffpc_compiler.interop.writing import Bands, Written, write_layers
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.network.settings import Settings
from diffpc_compiler.passes import resolve
from diffpc_compiler.support.extras import require
from diffpc_dsl import SourceError

if TYPE_CHECKING:
    from diffpc_compiler.interop.onnx_original import Original

PROBES, CHECKED = 512, 64
"""The most samples that an import is calibrated on, and on which its floats are checked."""
MOST_SPLITS = 2
MOST_ACTIVITY = 1e15
"""Sums of the squares of larger values would overflow."""
LOSSES = {"": "", "Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
LOGITS = 0.75
"""Outputs that spread wider than this within a sample are no scores between 0 and 1."""


@dataclass(frozen=True)
class Imported:
    model: Model
    """On the float target. Saved and opened on another, it has the weights as they were rounded."""
    scale: float | None
    """The factor that turned logits into scores. None if the outputs are the file's own."""
    last: str
    """The last operator, if it became the output's `softmax` or `sigmoid`."""
    original: Original
    split: tuple[str, ...]
    """The layers in which outlying weights have a term of their own."""


def input_shape(path: Path) -> tuple[int, ...]:
    """The shape of the input that an ONNX file's import will have, with its channels first."""
    require("onnx")
    from diffpc_compiler.interop.onnx_file import open_onnx
    from diffpc_compiler.interop.onnx_reader import read_onnx

    return read_onnx(open_onnx(path)).shape


def import_onnx(
    path: str | Path,
    *,
    x: object | None = None,
    input_range: Range | None = None,
    classifier: bool | None = None,
    set: Overrides = (),
) -> Imported:
    """`x` holds typical inputs, which choose the input's range, the rounding and the schedule.

    A last softmax or sigmoid chooses the loss. Without one, the squared error pulls a
    `classifier`'s outputs to 0 and 1, far from its logits. So they are rescaled, which keeps their
    order. By default, that is done if the graph ends in a vector that looks like logits.

    It fails unless the float model computes what ONNX's own evaluator gets from the file.
    """
    require("onnx")
    from diffpc_compiler.interop.onnx_file import open_onnx
    from diffpc_compiler.interop.onnx_original import Original
    from diffpc_compiler.interop.onnx_reader import read_onnx

    file = open_onnx(Path(path))
    reading = read_onnx(file)
    samples = None if x is None else as_numbers(x, "inputs")
    is_usable = (
        samples is not None
        and samples.size
        and math.prod(samples.shape[1:]) == math.prod(file.shape)
    )
    units = choose_units(
        samples if is_usable else None,
        input_range,
        reading.scaling,
        is_bytes=file.dtype == np.uint8,
        is_flat=len(reading.shape) == 1,
    )
    reading = read_onnx(file, *units.undone())
    original, output, scale = Original(file, reading, units.unit), reading.output, None
    draft = _Draft.of(file.path, output, LOSSES[reading.last], units.range)
    count = affordable(draft.network, PROBES)
    given = units.made_up(count) if samples is None else original.channels_first(samples)
    inputs = probes(draft.network, given, count)
    scaling = units.preparation(draft.network).input
    prepared = scaling.apply(scaling.centred(inputs))

    logits = draft.outputs(prepared)
    if classifier is None:
        classifier = len(output.shape) == 1 and logits.std(axis=1).mean() > LOGITS
    if classifier and not reading.last and output.size > 1:
        scale = score_scale(logits)
        draft = _Draft.of(file.path, _scores(output, scale), "", units.range)
    draft, sensitivity = _balanced(draft, prepared)
    model = _model(draft, choose_settings(draft.weights, sensitivity), units, prepared, set)
    model.vocabulary = file.vocabulary
    original.check(model, inputs[:CHECKED], scale)
    split = {c.target: None for c in draft.network.connections if draft.is_split(c.weight)}
    return Imported(model, scale, reading.last, original, tuple(split))


@dataclass(frozen=True)
class _Draft:
    """A term as a network with weights, before its settings are chosen."""

    path: Path
    output: terms.Term
    bands: Bands
    written: Written
    network: Network
    weights: dict[str, Array]

    @classmethod
    def of(
        cls,
        path: Path,
        output: terms.Term,
        loss: str,
        input_range: Range,
        bands: Bands | None = None,
    ) -> _Draft:
        try:
            output = terms.resolved(output)
            written = write_layers(output, loss, input_range, bands or {})
            network = parse_network(written.text, filename="the imported network")
            weights = Tensors(network.parameter_shapes())
            weights.assign(written.parameters)
        except (terms.Unsupported, SourceError, DataError) as error:
            raise DataError(f"cannot import {path}: {error}") from None
        return cls(path, output, bands or {}, written, replace(network, places={}), dict(weights))

    def outputs(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            seen = activities(self.network, self.weights, x)
        if not all(np.abs(values).max() < MOST_ACTIVITY for values in seen.values()):
            span = list(self.network.input_range)
            raise DataError(f"{self.path}: its activations overflow on inputs in {span}")
        return seen[self.network.output.name]

    def is_split(self, weight: str | None) -> bool:
        return weight is not None and self.written.terms[weight] in self.bands

    def split(self, outliers: dict[str, Array]) -> _Draft:
        """The same function, with the weights under each mask in a term of their own."""
        bands = dict(self.bands)
        for name, mask in outliers.items():
            term = self.written.terms[name]
            bands[term] = [*(band & ~mask for band in bands.get(term, [np.array(True)])), mask]
        network = self.network
        return self.of(self.path, self.output, network.output.loss.name, network.input_range, bands)


def _balanced(draft: _Draft, x: Array) -> tuple[_Draft, Sensitivity]:
    """The same function, with weights that one step for each tensor suits."""
    for splits in range(MOST_SPLITS + 1):
        weights, sensitivity = equalize(
            draft.weights, measure_sensitivity(draft.network, draft.weights, x)
        )
        if splits == MOST_SPLITS or not (outliers := find_outliers(weights, sensitivity)):
            break
        draft = draft.split(outliers)
    return replace(draft, weights=weights), sensitivity


def _model(
    draft: _Draft, settings: Settings, units: InputUnits, x: Array, overrides: Overrides
) -> Model:
    network = replace(draft.network, settings=settings)
    if overrides:
        network = parse_network(format_network(network), overrides=overrides)
    parameters = Tensors(network.parameter_shapes())
    parameters.assign(draft.weights)
    rounded = round_weights(network, parameters, x)
    setup = Setup(network, parameters, units.preparation(network), resolve(None), rounded=rounded)
    return Model(setup, find_target("float"), seed=0)


def _scores(logits: terms.Term, scale: float) -> terms.Term:
    """scale · logits + 1/K. Centring them too, where that is free, makes each sample's sum 1."""
    if logits.op == "dense":
        weight, bias = (values - values.mean(axis=0) for values in (logits.weight, logits.bias))
        logits = replace(logits, weight=weight, bias=bias)
    scores = np.ones(logits.shape[0])
    return terms.affine(logits, scale * scores, scores / logits.size)
