"""How a network relaxes: the text's own values, and a choice for each that it leaves `auto`.

The energy is E = ½ Σ π · ‖x − x_F‖², and a layer steps down its gradient at the rate γ / π. If
σ² is the greatest eigenvalue of Σ π_above · WᵀW, lagged relaxation is stable while γ · σ² / π < 1.
So either π follows σ², or γ follows 1 / σ².
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from diffpc_compiler.network.architecture import Architecture
from diffpc_compiler.network.layers import Layer
from diffpc_compiler.network.settings import Settings

GAMMA = 0.5
"""The automatic rate where σ² / π is at most 1. It leaves σ² room to double between reviews."""
MOST_MOVE = 1 / 32
"""A precision also keeps a layer's move within this share of its activity. The update of the
weights above is error × (activity + move), and the second part only ever inflates them."""
USUAL_STRAIN = 1 / 4
"""A layer's error over its activity, until that is measured. A stream never measures it."""
LEAST_MOVE = 1 / 256
"""A move of less than this share of the activity is too small for spikes to tell of. Such a layer
changes no prediction, so it has nothing to settle with, and its automatic rate is 1."""
SLOWEST = 14
"""An automatic rate halves at most this often, to the least that its format holds."""
SPARE_CYCLES = 3
"""The cycles after an error has had time to reach the furthest layer."""
MOST_CYCLES, CYCLES_A_LAYER = 15, 3
"""Slow rates get this many cycles or, if that is more, this many for each layer on a path."""
FREE_MARGIN, FREE_CYCLES = 0.8, 20
"""With latents, γ · σ² stays under this, and each connection on a path gets so many cycles."""
TICKS, DEEP, LAYERS_A_TICK, MOST_FOR_DEPTH = 5, 8, 4, 6
"""Thresholds that all layers share halve `TICKS` times, and more past `DEEP` hidden layers."""

Curvature: TypeAlias = Callable[[Layer, Mapping[str, float]], float]
"""A hidden layer's σ², given the precision of each layer that it feeds."""


@dataclass(frozen=True)
class Relaxation:
    """It is saved with a model."""

    n: int
    cycles: int
    gammas: Mapping[str, float]
    """γ, for each hidden layer."""
    precisions: Mapping[str, int]
    """log₂ π, for each layer but the inputs. No layer's is below that of one that it feeds."""


def plan_relaxation(
    network: Architecture,
    settings: Settings,
    curvature: Curvature,
    strains: Mapping[str, float],
    n: int | None = None,
) -> Relaxation:
    """`strains` has each measured layer's whole error over its activity. `n` is what they need."""
    schedule = settings.schedule
    most_cycles = schedule.cycles or max(MOST_CYCLES, CYCLES_A_LAYER * (network.depth - 1))
    outputs = [layer.name for layer in network.outputs]
    precisions, gammas = {e.name: 0 for e in network.predicted if e.role != "hidden"}, {}
    delays, shares = dict.fromkeys(outputs, 0.0), dict.fromkeys(outputs, 1.0)
    for layer in reversed(network.hidden):
        name, above = layer.name, [c.target for c in network.above(layer.name)]
        gamma, precision = layer.gamma or schedule.gamma, max(precisions[t] for t in above)
        share = max(shares[t] for t in above)  # about how much of the error gets this far
        relative = {
            t: 2.0 ** (precisions[t] - precision) * network.layer(t).loss_weight for t in above
        }
        if settings.has_precisions:
            stiffness = curvature(layer, relative)
            gamma, precision = _weighted(gamma, precision, stiffness, strains.get(name))
        elif not gamma and network.moves_freely:
            gamma = _free(curvature(layer, relative))
        elif not gamma and settings.infer.predictions == "live":
            gamma = _slowed(curvature(layer, relative), share * strains.get(name, 0), most_cycles)
        precisions[name], gammas[name] = precision, gamma or GAMMA
        shares[name] = share * min(1, gammas[name] * most_cycles)
        delays[name] = 1 / gammas[name] + max(delays[t] for t in above)
    cycles = math.ceil(min(max(delays.values()) + SPARE_CYCLES, most_cycles))
    cycles = schedule.cycles or (FREE_CYCLES * network.depth if network.moves_freely else cycles)
    return Relaxation(schedule.n or n or _shared_ticks(network), cycles, gammas, precisions)


def _weighted(
    gamma: float | None, above: int, stiffness: float, strain: float | None
) -> tuple[float | None, int]:
    """γ and log₂ π, where `stiffness` is σ² over the greatest precision above, 2**`above`."""
    move = USUAL_STRAIN if strain is None else strain
    precision = max(above + _doublings(stiffness), _doublings(move / MOST_MOVE))
    if not gamma and strain is not None and math.ldexp(strain, -precision) < LEAST_MOVE:
        gamma = 1.0
    return gamma, max(precision, above + _doublings(stiffness * (gamma or GAMMA) / GAMMA))


def _slowed(stiffness: float, strain: float, cycles: int) -> float:
    """γ for the paper's energy, under which a slow layer makes γ · cycles of its whole move."""
    slowing = strain / MOST_MOVE * cycles * GAMMA if strain > MOST_MOVE else 1
    return math.ldexp(GAMMA, -min(_doublings(max(stiffness, slowing)), SLOWEST))


def _free(stiffness: float) -> float:
    """γ for a layer that may move any distance. It keeps three bits, so it seldom changes."""
    mantissa, exponent = math.frexp(1 / (1 + stiffness / FREE_MARGIN))
    return max(math.ldexp(round(8 * mantissa), exponent - 3), math.ldexp(GAMMA, -SLOWEST))


def _doublings(stiffness: float) -> int:
    """The least k ≥ 0 with stiffness ≤ 2**k."""
    mantissa, exponent = math.frexp(stiffness)
    return max(0, exponent - (mantissa == 0.5))


def _shared_ticks(network: Architecture) -> int:
    """A flat φ needs finer spikes, and so does a long path, as each layer on it rounds."""
    n = TICKS + _doublings(1 / min(layer.activation.steepest for layer in network.layers))
    beyond = network.depth - 1 - DEEP
    return n + min(1 + math.ceil(beyond / LAYERS_A_TICK), MOST_FOR_DEPTH) * (beyond > 0)


def scalar_errors(
    network: Architecture,
    relaxation: Relaxation,
    feedback: Callable[[Layer, Mapping[str, float]], float],
) -> dict[str, float]:
    """Relaxation with one number for each layer, e += γ · (feedback − e), and the others' at 1.

    `feedback` works a layer's out from the errors of the last cycle.
    """
    errors = {layer.name: float(layer.role != "hidden") for layer in network.predicted}
    for _ in range(relaxation.cycles - 1):
        above = dict(errors)
        for layer in network.hidden:
            errors[layer.name] += relaxation.gammas[layer.name] * (
                feedback(layer, above) - above[layer.name]
            )
    return errors
