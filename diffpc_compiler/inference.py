"""Free inference: holding any neurons at given values, and relaxing all the others.

It needs no engine of its own. The network is restated, with each input that is not wholly given as
a latent, and its target compiles that with one more pass, `hold-neurons`.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Setup
from diffpc_compiler.backend.engine import DIVERGED, Reals
from diffpc_compiler.errors import DataError, Diverged
from diffpc_compiler.formats import Sizes
from diffpc_compiler.frontend.limits import MAX_CYCLES
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.network import Architecture, Layer, Network
from diffpc_compiler.network.roles import with_roles
from diffpc_compiler.network.settings import Infer, Settings
from diffpc_compiler.passes.hold_neurons import HoldNeurons
from diffpc_compiler.passes.pipeline import with_pass_among_lowering
from diffpc_compiler.runtime import Batch, chunks
from diffpc_compiler.runtime.clamping import Arrays, held_values, in_users_units
from diffpc_compiler.runtime.preparation import Preparation

CYCLES = 400
USUAL = Sizes(activity=0.5, state=4, error=0, peak_error=0)
"""A layer that has never been measured is taken to be this large."""
PEAK_ERROR, FINE_ERROR = 4, 1 / 8
"""A held neuron can be as far off as any, and a settled one hardly at all. So thresholds are
chosen for errors between these shares of a layer's activity."""


@dataclass(frozen=True, eq=False)
class Inference:
    """Where relaxation ended. Each mapping has an array `[N, …]` for a layer's name."""

    states: Arrays
    """For inputs and outputs, in the units of the data. A hidden layer's is x, before φ."""
    predictions: Arrays
    """What the layers that feed it make of each layer, in the same units. A held one may differ."""
    energy: NDArray[np.float64]
    """`[cycles, N]`: half the hidden layers' squared errors, plus the loss of what is held."""


def posed(learner: Learner, values: object, known: object, cycles: int) -> tuple[Setup, Batch]:
    """The restated network, and the samples with what they hold, for any target to run."""
    if not isinstance(cycles, int | np.integer) or not 1 <= cycles <= MAX_CYCLES:
        raise DataError(f"cycles must be a whole number from 1 to {MAX_CYCLES:,}, not {cycles!r}")
    learner.check_target(is_learning=True)
    held = held_values(learner.intake, values, known)
    setup = _restated(learner, held, int(cycles))
    none = np.empty((len(next(iter(held.values()))), 0))
    x = np.hstack([none, *(held[e.name] for e in setup.network.inputs)], dtype=np.float32)
    return setup, replace(Batch.of(x), held=held)


def infer(learner: Learner, values: object, known: object, cycles: int) -> Inference:
    setup, data = posed(learner, values, known, cycles)
    network, count, held = setup.network, len(data), dict(data.held or {})
    result = Inference(
        {layer.name: np.empty((count, layer.size)) for layer in network.predicted}
        | {layer.name: held[layer.name] for layer in network.inputs},
        {e.name: np.empty((count, e.size)) for e in network.predicted if e.has_prior},
        np.empty((cycles, count)),
    )
    with closing(learner.target.engine(setup)) as engine:
        for part in chunks(network, count):
            batch = data[part]
            targets = {layer.name: batch.held_in(layer) for layer in network.outputs}
            engine.infer(batch, partial(_watch, engine.network, result, part, targets))
    preparation = learner.setup.preparation
    return Inference(
        in_users_units(preparation, result.states, held),
        in_users_units(preparation, result.predictions, {}),
        result.energy,
    )


def _watch(
    network: Network,
    result: Inference,
    rows: slice,
    targets: Arrays,
    cycle: int,
    states: Reals,
    errors: Reals,
) -> None:
    """Note the energy of each cycle, and all else of the last."""
    energy = result.energy[cycle, rows]
    energy[...] = 0
    for layer in (layer for layer in network.predicted if layer.has_prior):
        error = errors(layer.name)
        if layer.loss.name:
            terms = layer.loss.terms(states(layer.name) - error, targets[layer.name])
            energy += np.nansum(terms, axis=1)
        else:
            energy += np.einsum("ij,ij->i", error, error) / 2
    first = result.energy[0, rows].mean()
    if not energy.mean() <= DIVERGED * first + network.output_size:
        raise Diverged(
            f"{network.at('schedule')}inference diverged: by cycle {cycle + 1} it had raised the "
            f"energy from {first:.3g} to {energy.mean():.3g} a sample"
            + "".join(
                f". Set {owner}.gamma=auto"
                for owner, gamma in network.set_rates.items()
                if gamma < 1
            )
        )
    for layer in network.predicted if cycle == len(result.energy) - 1 else ():
        result.states[layer.name][rows] = state = states(layer.name)
        if layer.has_prior:
            result.predictions[layer.name][rows] = state - errors(layer.name)


def _restated(learner: Learner, held: Arrays, cycles: int) -> Setup:
    """The model's own weights, in a network that has the paper's energy and no frozen layer."""
    engine, setup = learner.engine, learner.setup
    engine.flush()
    network, scaling, own = engine.network, setup.preparation.input, engine.network.settings
    keeps_rates = own.infer.precision == 1 and own.infer.predictions == "live"

    pulled = set(held)
    for c in reversed(network.connections):
        pulled |= {c.source} if c.target in pulled else set()

    def restated(layer: Layer) -> Layer:
        if layer.role != "input":
            # One that leads to nothing held only follows its prediction, so it slows no other.
            weight, gamma = (
                (1, layer.gamma if keeps_rates else None) if layer.name in pulled else (0, 1)
            )
            return replace(layer, learn=True, dropout=0, gamma=gamma, loss_weight=weight)
        if layer.name in held and not np.isnan(held[layer.name]).any():
            return replace(layer, range=(-scaling.peak, scaling.peak))
        span = scaling.part(network.columns[layer.name]).span
        return replace(layer, role="hidden", is_latent=True, range=span)

    layers = with_roles(Architecture(tuple(map(restated, network.layers)), network.connections))
    gamma = own.schedule.gamma if keeps_rates else None
    settings = Settings(
        replace(own.schedule, cycles=cycles, gamma=gamma),
        infer=Infer(precision=1),
        quantize=own.quantize,
    )
    free = Network(layers, network.connections, True, settings, network.places)
    return Setup(
        free,
        setup.parameters,
        Preparation.identity(free),
        with_pass_among_lowering(setup.passes, HoldNeurons()),
        sizes={layer.name: _sizes(layer, engine.sizes) for layer in free.predicted},
        kept=dict(setup.kept),
        settled=engine.formats.weights if engine.formats else {},
    )


def _sizes(layer: Layer, measured: Mapping[str, Any]) -> Sizes:
    """They never follow the samples, so no sample's result depends on which are beside it."""
    own: Sizes = measured.get(layer.name, USUAL)
    if layer.range:
        reach = max(map(abs, layer.range))
        own = replace(own, activity=min(reach, 2) / 2, state=reach)
    size = USUAL.activity if layer.loss.name or not own.activity else own.activity
    return replace(own, error=FINE_ERROR * size, peak_error=PEAK_ERROR * size)
