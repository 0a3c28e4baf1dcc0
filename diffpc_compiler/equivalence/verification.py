"""Verifying one network with its own weights and data, as `diffpc verify` does."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointTarget, ReferenceTarget, Setup
from diffpc_compiler.equivalence import differences
from diffpc_compiler.equivalence.distance import (
    Comparison,
    compare_with_float,
    cosine,
    oracle_of,
    rms,
)
from diffpc_compiler.equivalence.float_pc import Arrays
from diffpc_compiler.equivalence.invariants import broken_invariants
from diffpc_compiler.equivalence.recording import Recording, record, twin
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.ir import PHASES
from diffpc_compiler.ir.bindings import ByLayer
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.runtime import Batch

LEAST_COSINE = 0.8
"""Between a weight's update and float PC's. docs/testing.md has the measurements."""
JUDGED_SAMPLES = 16
"""Fewer samples are noisy. Over many more, a trained model's updates cancel."""
FITTED = 2
"""Samples are fitted if the output's RMS error is under this many of its finest thresholds."""


@dataclass(frozen=True)
class LayerDistance:
    """Means of magnitudes, over the layer's neurons and the samples."""

    name: str
    depth: int
    state_distance: float
    """|x_T − x|"""
    state_bound: float | None
    """None if it is too large for a float."""
    moved: float
    """How far float PC moved x from its primed value."""
    error_distance: float
    """|e_T − ε|"""
    error_size: float
    """|ε|"""
    is_bound_vacuous: bool
    """The bound exceeds |x| itself, so it would let a state of 0 pass."""
    backprop_cosine: float | None
    """Between its weights' update and backprop's. None if that is all 0, or it has no weights."""
    activity_spikes: float
    """The whole layer's, for one sample, during relaxation."""


@dataclass(frozen=True)
class Agreement:
    """How a target compares with the reference interpreter."""

    verdict: Literal["agrees", "differs", "skipped"]
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    samples: int
    layers: list[LayerDistance]
    cosines: dict[str, float | None]
    """Between each tensor's update and float PC's. None where float PC's is all 0."""
    departures: list[str]
    """Where the run passes the derived bound, or breaks an invariant."""
    targets: dict[str, Agreement]
    bad_updates: dict[str, str]
    """Each weight whose update does not follow float PC's, and why."""

    @property
    def passed(self) -> bool:
        differs = any(t.verdict == "differs" for t in self.targets.values())
        return not (self.departures or self.bad_updates or differs)


def verify_network(
    setup: Setup, drawn: Batch, targets: Iterable[FixedPointTarget] = (), samples: int | None = None
) -> Verification:
    """It measures the first `samples`, or all, and judges updates on the first `JUDGED_SAMPLES`.

    A target that refuses the network, or cannot start, is skipped with its reason.
    """
    run, comparison = _measure(setup, batch := drawn[:samples])
    backprop = _backprop_updates(run, comparison)
    return Verification(
        len(batch),
        [_distance(run, comparison, backprop, layer.name) for layer in setup.network.predicted],
        {name: cosine(gap.fixed, gap.oracle) for name, gap in comparison.updates.items()},
        [*comparison.excesses, *broken_invariants(run)],
        {target.name: _agreement(run, target) for target in targets},
        _confirmed(setup, drawn, run, comparison),
    )


def bad_updates(setup: Setup, drawn: Batch, samples: int | None = None) -> dict[str, str]:
    """`Verification.bad_updates`, without the other checks."""
    return _confirmed(setup, drawn, *_measure(setup, drawn[:samples]))


def _measure(setup: Setup, batch: Batch) -> tuple[Recording, Comparison]:
    engine = ReferenceTarget().engine(setup)
    engine.run(batch, PHASES)  # which widens what overflows, and raises any other fault
    engine.take_traffic()
    run = record(engine, batch, trace="cycles")
    return run, compare_with_float(run)


def _confirmed(
    setup: Setup, drawn: Batch, run: Recording, comparison: Comparison
) -> dict[str, str]:
    """Low cosines that are the network's fault, and not that of the samples.

    Fitted samples leave errors too small to send, however sound the network. So it is judged on
    wrong targets for them, which it must still be able to learn from.
    """
    if not _low_cosines(run, comparison):
        return {}
    batch = drawn[:JUDGED_SAMPLES]
    if len(batch) != len(run.batch):
        run, comparison = _measure(setup, batch)
    if all(_is_fitted(run, comparison, output) for output in setup.network.outputs):
        assert batch.y is not None
        x, y = batch.x[batch.rows], batch.y[batch.rows]
        wrong = (y + 1) % setup.network.output_size if y.ndim == 1 else np.roll(y, 1, axis=0)
        run, comparison = _measure(setup, replace(Batch.of(x, wrong), frames=batch.frames))
    return _low_cosines(run, comparison)


def _is_fitted(run: Recording, comparison: Comparison, output: Layer) -> bool:
    scale = 2.0 ** -run.graph.formats.layers[output.name].error_scale
    finest = scale * min(run.graph.network.thresholds())
    return rms(comparison.errors[output.name].oracle) < FITTED * finest


def _low_cosines(run: Recording, comparison: Comparison) -> dict[str, str]:
    """Biases are left out: they share their weights' errors, whose plain sum can cancel."""
    network, found = run.graph.network, {}
    for layer in network.predicted:
        for name in _weights(network, layer.name):
            gap = comparison.updates[name]
            likeness = cosine(gap.fixed, gap.oracle)
            if likeness is None or likeness >= LEAST_COSINE:
                continue
            what = (
                f"has a cosine of {likeness:.2f} with float PC's, below {LEAST_COSINE}"
                if gap.fixed.any()
                else "is 0, and float PC's is not"
            )
            found[name] = f"its update {what}: {_cause(run, comparison, layer)}"
    return found


def _cause(run: Recording, comparison: Comparison, layer: Layer) -> str:
    """An update is error times activity, so one of the two is wrong."""
    network, ports = run.graph.network, run.graph.bindings.error_ports
    oracle = oracle_of(run)
    for c in network.into(layer.name):
        size = rms(oracle.activity(c, comparison.primed))
        step = 2.0 ** -run.graph.formats.layers[c.source].activity_grid
        if not network.layer(c.source).is_fed and 0 < size < step:
            return (
                f"the activity of '{c.source}', about {size:.2g}, is finer than "
                f"the thresholds' step, {step:.2g}"
            )
    above = [c.target for c in network.above(layer.name)]
    if above and not any(_spikes(run, ports, name) for name in above):
        return f"layer '{layer.name}' heard no error spike from '{above[0]}'"
    error = comparison.errors[layer.name]
    return (
        f"the errors of layer '{layer.name}', about {rms(error.oracle):.2g}, "
        f"are off by {rms(error.distance):.2g}"
    )


def _backprop_updates(run: Recording, comparison: Comparison) -> Arrays:
    oracle, y = oracle_of(run), run.batch.targets(run.graph.network.output_size)
    gradients = oracle.gradients(*oracle.relax(comparison.primed, y, "backprop"))
    nudge = oracle.nudge("lagged")  # a recording's sums are not yet divided by it
    return {name: -nudge * gradient for name, gradient in gradients.items()}


def _distance(run: Recording, comparison: Comparison, backprop: Arrays, name: str) -> LayerDistance:
    network = run.graph.network

    def flat(updates: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([[], *(updates[w].ravel() for w in _weights(network, name))])

    state, error = comparison.states[name], comparison.errors[name]
    bound = float(state.bound.mean())
    return LayerDistance(
        name,
        network.depths[name],
        float(state.distance.mean()),
        bound if math.isfinite(bound) else None,
        float(np.abs(state.oracle - comparison.primed[name]).mean()),
        float(error.distance.mean()),
        float(np.abs(error.oracle).mean()),
        not bound <= np.abs(state.oracle).mean(),  # the bound may be NaN
        cosine(flat(run.updates), flat(backprop)),
        _spikes(run, run.graph.bindings.activity_ports, name) / len(run.batch),
    )


def _weights(network: Network, layer: str) -> list[str]:
    """Those that learn."""
    weights = (c.weight for c in network.into(layer) if c.weight and c.weight not in network.frozen)
    return list(dict.fromkeys(weights))


def _spikes(run: Recording, ports: ByLayer, layer: str) -> int:
    """A pass may have removed the port."""
    return int(np.sum(run.spikes.get((layer, ports.get(layer, "")), 0)))


def _agreement(expected: Recording, target: FixedPointTarget) -> Agreement:
    try:
        engine = twin(expected.engine, target, expected.graph)
        _ = engine.machine
    except DiffPCError as refusal:
        return Agreement("skipped", str(refusal))
    with closing(engine):
        found = next(differences.between_targets(expected, record(engine, expected.batch)), None)
        if found is None:
            return Agreement("agrees")
        traced = record(engine, expected.batch, trace="cycles")
    return Agreement("differs", next(differences.in_ticks(expected, traced), found))
