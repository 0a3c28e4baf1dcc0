"""Choosing every format from the network and its weights.

Fraction bits are chosen so that accumulators never round. Integer bits are chosen for the values
that are likely, since a worst case would refuse ordinary networks, and are checked as they run.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import MAX_BITS, MESSAGE_BITS, Format, Formats, LayerFormats, Sizes
from diffpc_compiler.formats.curvature import choose_relaxation
from diffpc_compiler.formats.scales import (
    activity_grid,
    automatic_exponent,
    backward_gain,
    expected_errors,
    exponent_of,
    ticks,
)
from diffpc_compiler.formats.weights import UNWEIGHTED, WeightScale, measure
from diffpc_compiler.network import Connection, Layer, Network

WORD = 24
"""The width that a register has unless it needs more. It is Loihi 2's widest."""
INPUT_BITS = 8
"""An input is resolved to this many bits of its range, or to the thresholds' grid if finer."""
STANDARD_PEAK, STANDARD_FRACTION = 16, 6
"""Inputs that reach no further may be standardised. Most are then small, and need these bits."""
ROOMY, USUAL = 7, 5
"""States get a range of ±2**ROOMY, or ±2**USUAL where they want the fraction bits."""
NEEDED, WANTED = 3, 7
"""The bits that e_T must have below its finest threshold, and should have below `ERROR_BITS`."""
ERROR_ROOM = 4
"""An error's range is at least 2**ERROR_ROOM times its scale."""
ERROR_BITS = 4
"""An error counts as resolved to at least this many bits of its expected size."""
DEVIATIONS = 4
"""A likely range is this many times the deviation that random inputs would give."""
MARGIN = 2
"""Or it is this many times the greatest state that was measured."""
COARSER = 2
"""The most bits of an automatic grid that are given up to fit a word, with weights of up to 8."""
THRESHOLD_BITS = 3
"""Thresholds that are no powers of two are rounded to this many bits below the smallest."""
LOCAL_PEAK = 0.49
"""Weights that learn locally keep one format, so it leaves them room to grow this large."""

Family = Literal["state", "error", "feedback"]
FAMILIES: tuple[Family, ...] = get_args(Family)
Headroom = Mapping[tuple[str, Family], int]
"""The integer bits that a layer's state, error or feedback has turned out to need."""


def choose_formats(
    network: Network,
    parameters: Mapping[str, NDArray[np.float32]],
    input_peak: float,
    headroom: Headroom | None = None,
    sizes: Mapping[str, Sizes] | None = None,
    settled: Mapping[str, Format] | None = None,
) -> Formats:
    """`input_peak` is the largest magnitude of a prepared input.

    The weights and biases that are `settled` keep the steps of those formats, and a passive layer
    that is keeps the step of its activity.
    """
    settings = network.settings
    sizes, headroom, settled = sizes or {}, headroom or {}, settled or {}
    n = ticks(network, sizes) if settings.follows_activity else None
    network = network.relaxing(choose_relaxation(network, parameters, sizes, n))
    least_peak = LOCAL_PEAK if settings.learn.kind == "local" else 0.0
    rows = {c.weight: c.operator.outputs_first for c in network.connections}
    measured = {
        name: measure(
            rows[name](parameters[name]),
            bits,
            least_peak * (name not in network.frozen),
            network.parameter_gains[name],
            settled.get(name),
        )
        for name, bits in network.weight_bits().items()
    }
    scales = {c: measured[c.weight] if c.weight else UNWEIGHTED for c in network.connections}
    errors, grid = expected_errors(network, scales, sizes), threshold_grid(network)
    bits = max(scale.format.bits for scale in measured.values())
    factor = max(INPUT_BITS, bits)  # an update's factors need be no finer than what they change
    layers, weights = dict[str, LayerFormats](), {n: s.format for n, s in measured.items()}
    chosen = Formats(grid, bits, layers, weights, network.relaxation, sizes)  # filled in below
    peaks = {
        name: max(MARGIN * own.state, 2.0 ** (headroom.get((name, "state"), 0) - 1))
        for name, own in sizes.items()
    }
    fitting = partial(_fitting, network, chosen, peaks)
    reach = {layer.name: _reach(network, layer, input_peak) for layer in network.inputs}
    for layer in network.inputs:
        finest = INPUT_BITS - _integer_bits(reach[layer.name] * (1 - 2**-30))
        finest = max(finest, STANDARD_FRACTION) if reach[layer.name] <= STANDARD_PEAK else finest
        fraction = fitting(layer, finest) if settings.follows_activity else max(finest, grid)
        layers[layer.name] = _input(network, grid, fraction, reach[layer.name], factor)
    grids = {
        layer.name: fitting(layer, activity_grid(network, layer, sizes))
        if settings.follows_activity
        else grid
        for layer in network.predicted
    }
    grids |= {name: settled[name].fraction for name in settled.keys() & grids.keys()}
    for layer in network.delays:
        source = network.origin(layer.name).name
        layers[layer.name] = layers.get(source) or _delay(
            grid, grids[source], peaks.get(source, 0), factor
        )
    for layer in network.predicted:
        sources = network.into(layer.name)
        terms = (layers[c.source].activity_grid + chosen.gain(c)[1] for c in sources)
        kept = next((settled[b.name].fraction for b in layer.biases if b.name in settled), None)
        exact = max([*terms, *([] if kept is None else [kept])], default=0)
        likely = DEVIATIONS * sum(
            scales[c].largest_row * c.gain * reach.get(network.origin(c.source).name, 2) / 2
            for c in sources
        )
        for bias in layer.biases:
            peak = np.abs(parameters[bias.name]).max() * bias.gain
            likely += math.ceil(peak - 2.0 ** -(exact + 1))
        likely, error = peaks.get(layer.name, likely), errors[layer.name]
        own = _layer(network, layer, chosen, grids[layer.name], exact, likely, error, factor)
        layers[layer.name] = own if kept is None else replace(own, bias=Format(0, kept))
    for layer in network.hidden:
        feedback = _feedback(network, layer, chosen, scales)
        layers[layer.name] = replace(layers[layer.name], feedback=feedback)
    return widen(network, chosen, headroom)


def threshold_grid(network: Network) -> int:
    """The coarsest grid that holds the thresholds, exactly or to `THRESHOLD_BITS` bits."""
    thresholds, prime = network.thresholds(), network.settings.prime
    if prime.kind == "ternary":
        thresholds += network.thresholds(prime.cycles)
    coarsest = 1 - math.frexp(min(thresholds))[1]
    exact = (
        grid
        for grid in range(coarsest, coarsest + THRESHOLD_BITS)
        if all(math.ldexp(threshold, grid).is_integer() for threshold in thresholds)
    )
    return next(exact, coarsest + THRESHOLD_BITS)


def widen(network: Network, formats: Formats, headroom: Headroom) -> Formats:
    """The same formats with at least this headroom. No value changes, as no fraction does."""
    layers, weights = dict(formats.layers), dict(formats.weights)
    for layer in network.layers:
        if network.origin(layer.name).role == "input":
            continue
        old = layers[layer.name]
        state, error, feedback = (
            _with_room(network, layer, getattr(old, family), headroom.get((layer.name, family)))
            for family in FAMILIES
        )
        if (bits := state.bits - state.fraction + old.activity_grid) >= MESSAGE_BITS:
            raise CompileError(
                f"{network.at('schedule')}layer '{layer.name}' needs {bits + 1} bits to send its "
                f"activity in one spike, and {MESSAGE_BITS} is the most. Lower schedule.n, "
                "raise schedule.m, or scale the data down"
            )
        pre, post = _view(state, old.pre.fraction), _view(error, old.post.fraction)
        bias = Format(state.bits - state.fraction + old.bias.fraction, old.bias.fraction)
        layers[layer.name] = replace(
            old, state=state, error=error, feedback=feedback, pre=pre, post=post, bias=bias
        )
        own = Format(bias.bits - _spare_bits(layer), bias.fraction)
        weights |= {each.name: own for each in layer.biases}
    return replace(formats, layers=layers, weights=weights)


def _fitting(
    network: Network, chosen: Formats, peaks: Mapping[str, float], layer: Layer, grid: int
) -> int:
    """The layer's activity grid, or a slightly coarser one if that fits large states in a word."""
    fits = grid
    for c in network.readers(layer.name):
        if c.target in peaks:
            fits = min(fits, WORD - 1 - _integer_bits(peaks[c.target]) - chosen.gain(c)[1])
    return fits if grid - fits <= COARSER and chosen.weight_bits <= INPUT_BITS else grid


def _reach(network: Network, layer: Layer, peak: float) -> float:
    """One input's own peak. Above `STANDARD_PEAK` nothing is scaled, so each keeps to its span."""
    is_shared = peak <= STANDARD_PEAK or len(network.inputs) == 1
    return peak if is_shared else min(peak, max(map(abs, layer.span)))


def _delay(grid: int, own_grid: int, likely: float, factor: int) -> LayerFormats:
    """It has its source's grid, so that it holds just what that layer showed."""
    state = Format(max(2, own_grid + 1 + max(_integer_bits(likely), ROOMY)), own_grid)
    pre = Format(0, _pre_fraction(grid, own_grid, factor))
    return LayerFormats(state, state, state, own_grid, own_grid - grid, 0, pre, pre, state)


def _pre_fraction(grid: int, own_grid: int, factor: int) -> int:
    return min(own_grid, factor + max(0, own_grid - grid))


def _input(network: Network, grid: int, fraction: int, peak: float, factor: int) -> LayerFormats:
    settings = network.settings
    state = Format(fraction + 2 + _integer_bits(peak), fraction)
    if state.bits >= MESSAGE_BITS:
        raise CompileError(
            f"{network.at('schedule')}inputs of up to {peak:g} need {state.bits} bits in steps of "
            f"2^-{fraction}, and {MESSAGE_BITS - 1} is the most. Lower schedule.n, raise "
            "schedule.m, or scale the inputs down"
        )
    activity_grid = grid if settings.prime.kind == "ternary" else fraction
    # The input's factor of a weight update keeps at least the bits that it has at any schedule.
    kept = max(factor - _integer_bits(peak * (1 - 2**-30)), factor)
    pre = _view(state, min(activity_grid, kept))
    return LayerFormats(
        state, state, state, activity_grid, min(0, fraction - grid), 0, pre, pre, state
    )


def _layer(
    network: Network,
    layer: Layer,
    chosen: Formats,
    own_grid: int,
    exact: int,
    likely: float,
    error: float,
    factor: int,
) -> LayerFormats:
    """`exact` is the fraction bits of x_F's terms, and `likely` and `error` are magnitudes."""
    settings, grid = network.settings, chosen.threshold_grid
    fixed, word = settings.quantize.state, settings.quantize.state or WORD
    scale = layer.error_scale or settings.schedule.error_scale
    expected = automatic_exponent(network, error, is_measured=bool(chosen.sizes))
    k = exponent_of(scale) if scale else expected
    # Learning reads e_T, so it must resolve the likely error even under a coarser threshold.
    needed = max(grid + k, expected + ERROR_BITS) + NEEDED
    wanted = max(needed, expected + ERROR_BITS + WANTED)
    least = needed if fixed is None else grid + k if scale else grid + min(k, 0)
    room = _integer_bits(max(likely, 2.0))
    fraction = max(exact, own_grid, word - 1 - max(room, ROOMY))
    if layer.role != "output" and network.starts_at_rest:
        state, error_room = _sized(network, layer, fraction, room), ERROR_ROOM - expected
        # Local learning keeps its formats while its precisions change.
        precision = network.relaxation.precisions[layer.name] * (settings.learn.kind != "local")
        usual = min(max(fraction, wanted), word - 1 - error_room)
        errors = _sized(network, layer, max(fraction - precision, usual, least), error_room)
    else:  # the error is no finer than a clamp, or may be as large as a state
        fraction = max(fraction, least, min(wanted, word - 1 - max(room, USUAL)))
        state = errors = _sized(network, layer, fraction, room)
    if not scale:  # a fixed width may have no room for thresholds as fine as they should be
        k = min(k, max(errors.fraction - grid - NEEDED, min(k, 0)))
    resolved = min(factor, max(INPUT_BITS, grid + 4))  # nor much finer than the spikes
    resolved += layer.loss.extra_bits(layer.size)
    pre = Format(0, _pre_fraction(grid, own_grid, factor))
    post = Format(0, min(errors.fraction, max(k, expected) + resolved + 3))
    # Huge weights make `exact` so coarse that a bias within the state's range would have no bits.
    bias = Format(0, max(exact, min(_spare_bits(layer), state.fraction)))
    return LayerFormats(state, errors, errors, own_grid, own_grid - grid, k, pre, post, bias)


def _spare_bits(layer: Layer) -> int:
    """The bits by which each bias is narrower than their register, so that their sum fits."""
    return (len(layer.biases) - 1).bit_length()


def _sized(network: Network, layer: Layer, fraction: int, room: int) -> Format:
    """A word, or more if these fraction and integer bits take more and the user allows it."""
    bits = network.settings.quantize.state or max(WORD, fraction + 1 + room)
    if fraction + room > bits or bits > MAX_BITS:
        raise _too_wide(network, layer, fraction + 1 + room)
    return Format(bits, fraction)


def _feedback(
    network: Network, layer: Layer, formats: Formats, scales: Mapping[Connection, WeightScale]
) -> Format:
    above = network.above(layer.name)
    exact = max(formats.error_grid(c.target) + formats.gain(c)[1] for c in above)
    likely = DEVIATIONS * sum(
        backward_gain(c, scales[c]) / 2.0 ** formats.layers[c.target].error_scale for c in above
    )
    fraction = max(exact, formats.layers[layer.name].error.fraction)
    needed = fraction + 1 + _integer_bits(max(likely, 2.0**-fraction))
    bits = network.settings.quantize.state or max(WORD, needed)
    if needed - 1 > bits or bits > MAX_BITS:
        raise _too_wide(network, layer, needed)
    return Format(bits, fraction)


def _with_room(network: Network, layer: Layer, format: Format, room: int | None) -> Format:
    bits = format.bits if room is None else max(format.bits, format.fraction + 1 + room)
    if bits > MAX_BITS:
        raise _too_wide(network, layer, bits)
    return Format(bits, format.fraction)


def _view(state: Format, fraction: int) -> Format:
    """The format of a state that is rounded to fewer fraction bits."""
    return Format(min(MESSAGE_BITS, max(2, state.bits + 1 - state.fraction + fraction)), fraction)


def _integer_bits(magnitude: float) -> int:
    """The least k with magnitude < 2**k."""
    return math.frexp(magnitude)[1]


def _too_wide(network: Network, layer: Layer, bits: int) -> CompileError:
    fixed = network.settings.quantize.state
    limit = (
        f"quantize.state is {fixed}. Raise it, or" if fixed else f"{MAX_BITS} is the most. Either"
    )
    return CompileError(
        f"{network.at('quantize') or network.at(layer.name)}layer '{layer.name}' needs {bits}-bit "
        f"states to stay exact, but {limit} lower schedule.n or "
        f"{f'{layer.name}.bits' if layer.bits else 'quantize.weights'}"
    )
