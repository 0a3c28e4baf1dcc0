"""Converting a model to rate-coded integrate-and-fire neurons, for inference."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop import NIR_SAMPLES, NIR_STEPS, Reader, check_new
from diffpc_compiler.interop.probes import activities, probes, sampled
from diffpc_compiler.learning.additions import Additions
from diffpc_compiler.model import Model
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.support.extras import require
from diffpc_compiler.support.files import write_atomically

PROBES = 1024
BATCH = 32
PERCENTILE = 99.9
PEAK_RATE = 0.125
"""Spikes a step at a channel's peak. A reset to 0 loses more of the input the higher this is."""
QUIETEST = 1 / 8
"""No channel's peak is taken as less than this share of its layer's, as data may be unlike it."""


@dataclass(frozen=True)
class Agreement:
    """How the written graph compares with the float network."""

    samples: int
    classes: float
    """The share of samples whose largest output is the same one."""
    error: float
    """The RMS difference of the outputs, over their RMS."""


def export_nir(
    model: Model,
    path: str | Path,
    *,
    x: object | None = None,
    test: object | None = None,
    steps: int = NIR_STEPS,
    samples: int = NIR_SAMPLES,
    reader: Reader = Reader.standard,
) -> Agreement:
    """Write a new file, with rates balanced on `x`, and simulate it on `samples` of `test`.

    With no `test` it is measured on `x`, and with no `x` made-up inputs stand in.
    """
    require("nir")
    import nir

    from diffpc_compiler.interop.nir_graph import build_graph, check_convertible
    from diffpc_compiler.interop.nir_simulation import simulate

    if min(steps, samples) < 1:
        raise DataError(f"steps and samples must be 1 or more, not {steps} and {samples}")
    network, weights, preparation = model.network, model.weights, model.setup.preparation
    check_new(Path(path))
    Additions.of(model.setup).check("NIR")
    check_convertible(network)
    inputs = _inputs(model, x if test is None else test, samples, held_out=True)
    seen = activities(network, weights, preparation.input.apply(_inputs(model, x, PROBES)))
    rectified = [layer for layer in network.layers if layer.activation.bounds[0] == 0]
    units = {layer.name: _units(layer, seen[layer.name]) for layer in rectified}
    graph = build_graph(network, weights, preparation, units, Reader(reader))
    graph.metadata |= {"steps": steps}
    nir.write(file := io.BytesIO(), graph)

    written = nir.read(file)
    batches = np.split(inputs + preparation.input.origin, range(BATCH, len(inputs), BATCH))
    found = np.concatenate([simulate(written, batch, steps) for batch in batches])
    outputs = activities(network, weights, preparation.input.apply(inputs))[network.output.name]
    expected = preparation.output.unscaled(outputs)
    write_atomically(path, file.getvalue())
    return Agreement(
        len(inputs),
        float(np.mean(found.argmax(axis=1) == expected.argmax(axis=1))),
        float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1)),
    )


def _inputs(model: Model, x: object | None, count: int, *, held_out: bool = False) -> Array:
    """`probes`, less the origin of the model's scaling."""
    scaling = model.setup.preparation.input
    if x is not None:
        return sampled(model.intake.inputs(x), count, held_out=held_out)
    shares = probes(_in_unit_range(model.network), None, count, held_out=held_out)
    return scaling.centred(scaling.low + (scaling.high - scaling.low) * shares)


def _units(layer: Layer, activity: Array) -> Array:
    """The activity that a spike on every step stands for. At φ's bound, it clips as φ does."""
    channels = activity.reshape(len(activity), layer.shape[0], -1)
    peaks = np.percentile(channels, PERCENTILE, axis=(0, 2))
    peaks = np.maximum(peaks, QUIETEST * (peaks.max() or activity.max() or 1))
    units: Array = np.minimum(peaks / PEAK_RATE, layer.activation.bounds[1])
    return units


def _in_unit_range(network: Network) -> Network:
    return replace(network, layers=tuple(replace(layer, range=None) for layer in network.layers))
