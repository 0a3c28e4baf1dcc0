"""An ONNX file as a model that DiffPC can run and train."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from diffpc_compiler.backend import Setup
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data.conform import as_numbers
from diffpc_compiler.data.named import bare_inputs, in_order
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import Overrides, format_network, parse_network
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.adapting import choose_settings, score_scale
from diffpc_compiler.interop.equalizing import equalize
from diffpc_compiler.interop.input_units import InputUnits, Range, choose_units, preparation_for
from diffpc_compiler.interop.naming import layer_names
from diffpc_compiler.interop.outliers import find_outliers
from diffpc_compiler.interop.probes import activities, affordable, probes
from diffpc_compiler.interop.rounding import round_weights
from diffpc_compiler.interop.sensitivity import Sensitivity, measure_sensitivity
from diffpc_compiler.interop.writing import Bands, Input, Output, Written, write_layers
from diffpc_compiler.model import Model
from diffpc_compiler.network import Architecture, Layer, Network
from diffpc_compiler.network.settings import Settings
from diffpc_compiler.passes import resolve
from diffpc_compiler.support.extras import require
from diffpc_dsl import SourceError

if TYPE_CHECKING:
    from diffpc_compiler.interop.onnx_file import OnnxFile, OnnxInput
    from diffpc_compiler.interop.onnx_original import Original
    from diffpc_compiler.interop.onnx_reader import Reading, Source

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
    original: Original
    split: tuple[str, ...]
    """The layers in which outlying weights have a term of their own."""


def ends_of(path: Path) -> Architecture:
    """The inputs and outputs that an ONNX file's import will have, and no other layer."""
    require("onnx")
    from diffpc_compiler.interop.onnx_file import open_onnx
    from diffpc_compiler.interop.onnx_reader import read_onnx

    reading = read_onnx(file := open_onnx(path))
    inputs, outputs = _names(file, reading)
    layers = [Layer(n, "input", s.shape) for n, s in zip(inputs, reading.sources, strict=True)]
    layers += [
        Layer(n, "output", r.term.shape) for n, r in zip(outputs, reading.results, strict=True)
    ]
    return Architecture(tuple(layers), ())


def import_onnx(
    path: str | Path,
    *,
    x: object | None = None,
    input_range: Range | None = None,
    classifier: bool | None = None,
    set: Overrides = (),
) -> Imported:
    """`x` holds typical inputs, which choose the input's range, the rounding and the schedule.
    Several go in a dict, by name. `input_range` is for all of them.

    A last softmax or sigmoid chooses the loss. Without one, the squared error pulls a
    `classifier`'s outputs to 0 and 1, far from its logits. So they are rescaled, which keeps their
    order. By default, that is done if the only output is a vector that looks like logits.

    It fails unless the float model computes what ONNX's own evaluator gets from the file.
    """
    require("onnx")
    from diffpc_compiler.interop.onnx_file import open_onnx
    from diffpc_compiler.interop.onnx_original import Original
    from diffpc_compiler.interop.onnx_reader import read_onnx

    file = open_onnx(Path(path))
    reading = read_onnx(file)
    if classifier and len(file.outputs) > 1:
        raise DataError(
            f"{path} has several outputs, so none is rescaled as a classifier's. Import it as it "
            "is, and put the term of each output that holds logits inside softmax(…)"
        )
    input_names, output_names = _names(file, reading)
    samples = _samples(x, file, input_names)
    units = [
        _units(end, source, own, input_range)
        for end, source, own in zip(
            file.inputs, reading.sources, samples or repeat(None), strict=False
        )
    ]
    reading = read_onnx(file, [each.undone() for each in units])
    original = Original(file, reading, tuple(each.unit for each in units))
    draft = _Draft.of(
        file.path,
        list(map(Input, input_names, file.input_names, (each.range for each in units))),
        [
            Output(name, result.term, LOSSES[result.last])
            for name, result in zip(output_names, reading.results, strict=True)
        ],
    )
    inputs = _probes(draft.network, samples, units, original)
    scaling = preparation_for(draft.network, units).input
    prepared = scaling.apply(scaling.centred(inputs))

    logits, (output, *others), scale = draft.first_output(prepared), draft.outputs, None
    if classifier is None:
        classifier = len(output.term.shape) == 1 and logits.std(axis=1).mean() > LOGITS
    if classifier and not (others or output.loss) and output.term.size > 1:
        scale = score_scale(logits)
        draft = _Draft.of(
            file.path, draft.inputs, [output._replace(term=_scores(output.term, scale))]
        )
    draft, sensitivity = _balanced(draft, prepared)
    model = _model(draft, choose_settings(draft.weights, sensitivity), units, prepared, set)
    model.vocabulary = file.vocabulary
    original.check(model, inputs[:CHECKED], scale)
    split = {c.target: None for c in draft.network.connections if draft.is_split(c.weight)}
    return Imported(model, scale, original, tuple(split))


def _names(file: OnnxFile, reading: Reading) -> tuple[list[str], list[str]]:
    """Those of the inputs and of the outputs. They are the file's if users must tell them apart."""
    count = len(file.inputs)
    if count == len(file.outputs) == 1:
        return ["image" if len(reading.sources[0].shape) == 3 else "x"], ["y"]
    names = layer_names([*file.input_names, *file.outputs])
    return names[:count], names[count:]


def _samples(x: object, file: OnnxFile, names: Sequence[str]) -> list[Array]:
    """An array for each input, or none at all. A dict may have the file's names or the layers'."""
    if x is None:
        return []
    if isinstance(x, Mapping):
        ours = dict(zip(file.input_names, names, strict=True))
        named = {ours.get(name, name): own for name, own in x.items()}
        return [as_numbers(own, "inputs") for own in in_order(named, names, "input")]
    if len(names) > 1:
        raise DataError(f"{file.path} has the inputs {names}; give an array under each name")
    return [as_numbers(x, "inputs")]


def _units(end: OnnxInput, source: Source, x: Array | None, declared: Range | None) -> InputUnits:
    is_usable = x is not None and x.size and math.prod(x.shape[1:]) == math.prod(end.shape)
    return choose_units(
        x if is_usable else None,
        declared,
        source.scaling,
        is_bytes=end.dtype == np.uint8,
        is_flat=len(source.shape) == 1,
    )


def _probes(
    network: Network, samples: Sequence[Array], units: Sequence[InputUnits], original: Original
) -> Array:
    """Rows of all inputs, taken from the samples, or made up if there are none."""
    count, random = affordable(network, PROBES), np.random.default_rng(0)
    named = {
        layer.name: original.channels_first(samples[at], at)
        if samples
        else units[at].made_up(layer, random, count)
        for at, layer in enumerate(network.inputs)
    }
    return probes(network, bare_inputs(named, network), count)


@dataclass(frozen=True)
class _Draft:
    """Terms as a network with weights, before its settings are chosen."""

    path: Path
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    bands: Bands
    written: Written
    network: Network
    weights: dict[str, Array]

    @classmethod
    def of(
        cls,
        path: Path,
        inputs: Sequence[Input],
        outputs: Sequence[Output],
        bands: Bands | None = None,
    ) -> _Draft:
        try:
            outputs = [output._replace(term=terms.resolved(output.term)) for output in outputs]
            written = write_layers(inputs, outputs, bands or {})
            network = parse_network(written.text, filename="the imported network")
            weights = Tensors(network.parameter_shapes())
            weights.assign(written.parameters)
        except (terms.Unsupported, SourceError, DataError) as error:
            raise DataError(f"cannot import {path}: {error}") from None
        network = replace(network, places={})
        return cls(path, inputs, outputs, bands or {}, written, network, dict(weights))

    def first_output(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            seen = activities(self.network, self.weights, x)
        if not all(np.abs(values).max() < MOST_ACTIVITY for values in seen.values()):
            span = list(self.network.input_range)
            raise DataError(f"{self.path}: its activations overflow on inputs in {span}")
        return seen[self.outputs[0].name]

    def is_split(self, weight: str | None) -> bool:
        return weight is not None and self.written.terms[weight] in self.bands

    def split(self, outliers: dict[str, Array]) -> _Draft:
        """The same function, with the weights under each mask in a term of their own."""
        bands = dict(self.bands)
        for name, mask in outliers.items():
            term = self.written.terms[name]
            bands[term] = [*(band & ~mask for band in bands.get(term, [np.array(True)])), mask]
        return self.of(self.path, self.inputs, self.outputs, bands)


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
    draft: _Draft, settings: Settings, units: Sequence[InputUnits], x: Array, overrides: Overrides
) -> Model:
    network = replace(draft.network, settings=settings)
    if overrides:
        network = parse_network(format_network(network), overrides=overrides)
    parameters = Tensors(network.parameter_shapes())
    parameters.assign(draft.weights)
    rounded = round_weights(network, parameters, x)
    preparation = preparation_for(network, units)
    setup = Setup(network, parameters, preparation, resolve(None), rounded=rounded)
    return Model(setup, find_target("float"), seed=0)


def _scores(logits: terms.Term, scale: float) -> terms.Term:
    """scale · logits + 1/K. Centring them too, where that is free, makes each sample's sum 1."""
    if logits.op == "dense":
        weight, bias = (values - values.mean(axis=0) for values in (logits.weight, logits.bias))
        logits = replace(logits, weight=weight, bias=bias)
    scores = np.ones(logits.shape[0])
    return terms.affine(logits, scale * scores, scores / logits.size)
