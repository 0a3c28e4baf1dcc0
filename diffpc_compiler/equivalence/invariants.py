"""What the DiffPC rule keeps true on every run, one named check each.

They are about the rule's own registers, whose names they take from `passes.rule`. Each reads a
traced recording, and skips what a pass has removed from the graph.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from diffpc_compiler.equivalence.differences import unequal
from diffpc_compiler.equivalence.recording import Recording
from diffpc_compiler.equivalence.thresholds import remaining, threshold_rows
from diffpc_compiler.formats import GAIN_FRACTION
from diffpc_compiler.formats.arithmetic import scale
from diffpc_compiler.ir import evaluate
from diffpc_compiler.network import Connection, Layer
from diffpc_compiler.passes.rule import e_A, e_B, e_T, x_A, x_F, x_T
from diffpc_compiler.passes.terms import FACTOR_FRACTION, Terms
from diffpc_compiler.runtime import Integers, Snapshot, bias_register


def broken_invariants(run: Recording) -> Iterator[str]:
    for check in INVARIANTS:
        yield from (f"{check.__name__}: {problem}" for problem in check(run))


def predictions_are_exact(run: Recording) -> Iterator[str]:
    """x_F = b + W·x_A, once no spike is in flight."""
    network, formats, weights = run.graph.network, run.graph.formats, run.engine.integers
    values = _last(run, "settle" if _is_fixed(run) else "drain").values
    for layer in network.predicted:
        own = formats.layers[layer.name]
        total = np.zeros((len(run.batch), layer.size), np.int64)
        total += bias_register(layer, weights) << own.state.fraction - own.bias.fraction
        for c in network.into(layer.name):
            source = formats.layers[c.source]
            sent = _coarser(
                values[c.source, x_A.name], source.state.fraction - source.activity_grid
            )
            product = c.forward(c.part(weights), sent, run.winners[c])
            total[:, c.neurons] += _aligned(
                run, c, product, own.state.fraction - source.activity_grid
            )
        yield from unequal(
            "at the end", f"{layer.name}.{x_F}", total, run.registers[layer.name, x_F.name]
        )


def feedback_is_exact(run: Recording) -> Iterator[str]:
    """e_B = Wᵀ·e_A, once no spike is in flight."""
    network, formats, values = run.graph.network, run.graph.formats, _last(run, "drain").values
    for layer in network.hidden:
        total = np.zeros((len(run.batch), layer.size), np.int64)
        for c in network.above(layer.name):
            grid = formats.error_grid(c.target)
            sent = _coarser(
                values[c.target, e_A.name], formats.layers[c.target].error.fraction - grid
            )
            product = c.transpose(c.part(run.engine.integers), sent, run.winners[c])
            total += _aligned(run, c, product, formats.layers[layer.name].feedback.fraction - grid)
        yield from unequal("at the end", f"{layer.name}.{e_B}", total, values[layer.name, e_B.name])


def activity_stays_in_range(run: Recording) -> Iterator[str]:
    """x_A never leaves the range of φ."""
    for layer in (layer for layer in run.graph.network.predicted if layer.role != "output"):
        for now in run.snapshots:
            shown = now.values[layer.name, x_A.name]
            when = f"on tick {now.tick} of {now.phase}"
            yield from unequal(when, f"{layer.name}.{x_A}", _clipped(run, layer, shown), shown)


def spikes_close_the_gap(run: Recording) -> Iterator[str]:
    """Theorem 4.1, for any schedule: a cycle brings x_A to φ(x_T), and e_A to e_T, or nearer."""
    network, formats = run.graph.network, run.graph.formats
    rows, ends = threshold_rows(network, formats), [_last(run, "settle"), *run.cycle_ends("relax")]
    for number, (then, now) in enumerate(pairwise(ends)):
        for layer in network.layers:
            name, own = layer.name, formats.layers[layer.name]
            chases = []
            if layer.role not in ("output", "passive") and not _is_fixed(run):
                wanted = _clipped(run, layer, _dropped(run, layer, _phi(run, layer, now)))
                chases.append((x_A.name, wanted, own.state.fraction - own.activity_scale))
            if (name, e_A.name) in now.values:
                chases.append(
                    (e_A.name, now.values[name, e_T.name], own.error.fraction - own.error_scale)
                )
            for register, wanted, shift in chases:
                before, after = (np.abs(wanted - at.values[name, register]) for at in (then, now))
                if (after > (most := remaining(before, np.ldexp(rows[number], shift)))).any():
                    worst = np.unravel_index((after - most).argmax(), after.shape)
                    yield (
                        f"cycle {number} leaves {name}.{register} {after[worst]} from its target, "
                        f"and its thresholds allow {most[worst]:.0f}"
                    )


def outputs_follow_their_loss(run: Recording) -> Iterator[str]:
    """An output's error is β times its loss's slope, at the prediction that the run itself has."""
    network, bindings = run.graph.network, run.graph.bindings
    targets = run.targets
    for layer in network.outputs:
        state, error = ((layer.name, b[layer.name]) for b in (bindings.states, bindings.errors))
        y, step = targets[:, network.columns[layer.name]], run.graph.format(state).step
        for number, now in enumerate(run.cycle_ends("relax")):
            found = run.real(error, now)
            predicted = run.real(state, now) - found
            wanted = layer.loss.clamp(predicted, y) - predicted
            most = layer.loss.spreads(0 * y, step)[1] + step + np.abs(wanted) / 2**FACTOR_FRACTION
            if (np.abs(found - network.nudge(layer) * wanted) > most).any():
                yield f"in cycle {number}, the error of {layer.name} is not its loss's slope"


def winners_are_the_greatest(run: Recording) -> Iterator[str]:
    """A max-pool follows the first of the greatest activities that priming left."""
    values = _last(run, "settle").values
    for c, winners in run.winners.items():
        if winners is not None and (winners != c.choose(values[c.source, x_A.name])).any():
            yield f"the pool from {c.source} to {c.target} follows a neuron that did not win"


def delays_see_only_priming(run: Recording) -> Iterator[str]:
    """A later frame is shown the activity that priming left, which no target has touched."""
    values = _last(run, "settle").values
    for layer, register in run.graph.bindings.shown.items():
        wanted, found = values[layer, x_A.name], run.registers[layer, register]
        yield from unequal("at the end", f"{layer}.{register}", wanted, found)


def _is_fixed(run: Recording) -> bool:
    return run.graph.network.settings.infer.predictions == "fixed"


def _last(run: Recording, phase: str) -> Snapshot:
    return next(snapshot for snapshot in reversed(run.snapshots) if snapshot.phase == phase)


def _coarser(values: Integers, shift: int) -> Integers:
    return values.astype(np.int64) >> shift


def _aligned(run: Recording, c: Connection, product: Integers, shift: int) -> Integers:
    factor, fraction = run.graph.formats.gain(c)
    return product * factor << shift - fraction


def _phi(run: Recording, layer: Layer, now: Snapshot) -> Integers:
    scope = {
        x_T.name: now.values[layer.name, x_T.name],
        **run.graph.core(layer.name).uniforms("relax", 0),
    }
    return np.asarray(evaluate(layer.activation.ir_value(x_T, Terms(layer.activation)), scope))


def _dropped(run: Recording, layer: Layer, values: Integers | int) -> Integers:
    register = run.graph.bindings.gains.get(layer.name)
    gain = run.registers[layer.name, register] if register else 1 << GAIN_FRACTION
    return np.asarray(scale(np.asarray(values, np.int64), gain, GAIN_FRACTION))


def _clipped(run: Recording, layer: Layer, values: Integers) -> Integers:
    step = run.graph.formats.layers[layer.name].state.step
    for bound, limit in zip(layer.activation.bounds, (np.maximum, np.minimum), strict=True):
        if math.isfinite(bound):
            values = limit(values, _dropped(run, layer, round(bound / step)))
    return values


INVARIANTS = (
    predictions_are_exact,
    feedback_is_exact,
    activity_stays_in_range,
    spikes_close_the_gap,
    outputs_follow_their_loss,
    winners_are_the_greatest,
    delays_see_only_priming,
)
