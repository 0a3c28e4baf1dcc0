"""Schedules that would run, but could only give a bad model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.network import Network

if TYPE_CHECKING:
    from numpy.typing import NDArray

LEAST_REACH = 0.25
"""Relaxation's spikes must be able to carry this much of an error of 1."""


def check_trainable(network: Network) -> None:
    """Raise `CompileError`, with the setting to change, if the schedule cannot do its job."""
    for check in (
        something_can_learn,
        errors_reach_every_layer,
        thresholds_suit_the_values,
        priming_reaches_the_output,
        magnified_errors_start_at_rest,
    ):
        if problem := check(network):
            raise CompileError(problem)


def something_can_learn(network: Network) -> str | None:
    if network.can_learn:
        return None
    name = next(layer.name for layer in reversed(network.layers) if not layer.learn or layer.delay)
    return (
        f"{network.at(name)}nothing can learn: each weight has learn=false, or leads to the output "
        "only through a delay, and no error flows back in time"
    )


def cut_off_layers(network: Network) -> Iterator[str]:
    """A warning for each layer that is meant to learn or to be inferred, but hears no error."""
    for layer in (layer for layer in network.layers if layer.role == "passive"):
        has_weights = any(c.weight for c in network.into(layer.name))
        if layer.is_latent or (layer.learn and has_weights):
            fate, cure = (
                ("stays at 0", "") if layer.is_latent else ("cannot learn", ", or say learn=false")
            )
            yield (
                f"{network.at(layer.name)}warning: layer '{layer.name}' {fate}: it leads to an "
                "output only through a delay, and no error flows back in time. Read it in the "
                f"present frame too{cure}"
            )


def errors_reach_every_layer(network: Network) -> str | None:
    hops = {layer.name: 0 for layer in network.outputs}
    for layer in reversed(network.hidden):
        hops[layer.name] = 1 + min(hops[c.target] for c in network.above(layer.name))
    furthest, cycles = max(hops, key=lambda name: hops[name]), network.relaxation.cycles
    if hops[furthest] < cycles:
        return None
    return (
        f"{network.at('schedule') or network.at(furthest)}an error crosses one connection a cycle, "
        f"so in {cycles} it never reaches layer '{furthest}'. "
        f"Raise schedule.cycles to {2 * hops[furthest] + 2} or more"
    )


def thresholds_suit_the_values(network: Network) -> str | None:
    schedule, thresholds = network.settings.schedule, network.thresholds()
    size = "schedule.c" if schedule.kind == "constant_decay" else "schedule.m"
    for layer in () if network.settings.follows_activity else network.hidden:
        scale = (
            1 if network.settings.prepare.standardize else max(1, *map(abs, network.input_range))
        )
        bound = layer.activation.bounds[1]
        if min(thresholds) >= (largest := bound if bound < math.inf else scale):
            return (
                f"{network.at('schedule') or network.at(layer.name)}the finest threshold, "
                f"{min(thresholds):g}, cannot resolve the activations of layer '{layer.name}', "
                f"which are about {largest:g} at most. Lower {size}, or raise schedule.n"
            )
    if network.hidden and sum(thresholds) < LEAST_REACH:
        return (
            f"{network.at('schedule')}all of relaxation's spikes add up to {sum(thresholds):.3g}, "
            f"too little to cover the activations and errors. Raise {size} or schedule.cycles"
        )
    return None


def priming_reaches_the_output(network: Network) -> str | None:
    prime, depth = network.settings.prime, network.depth
    if prime.kind == "graded" or prime.cycles >= depth:
        return None
    return (
        f"{network.at('prime')}ternary priming crosses one connection a cycle, so in "
        f"{prime.cycles} it cannot cover all {depth}. Raise prime.cycles, or use `prime graded`"
    )


def magnified_errors_start_at_rest(network: Network) -> str | None:
    """Errors that the target did not cause do not shrink with β or 1 / π, so those magnify them."""
    settings, infer = network.settings, network.settings.infer
    if settings.starts_at_rest or infer.predictions == "fixed" or not network.hidden:
        return None
    if infer.nudge == 1 and infer.precision == 1:
        return None
    is_ternary = settings.prime.kind == "ternary"
    cause, cure = (
        ("prime ternary", "prime graded") if is_ternary else ("carry=states", "carry=errors")
    )
    what, plain = ("a nudge", "nudge=1") if infer.nudge != 1 else ("precisions", "precision=1")
    return (
        f"{network.at('infer')}`{cause}` leaves errors of its own, which {what} would "
        f"magnify. Use `{cure}`, `predictions=fixed` or `{plain}`"
    )


def check_targets(network: Network, y: NDArray[Any] | None) -> None:
    """Refuse targets that vary by less than the finest threshold: their errors send no spike."""
    if y is None or y.ndim == 1 or not network.hidden:
        return
    schedule = network.settings.schedule
    own = min((layer.error_scale or 0) for layer in network.outputs)
    if network.settings.is_measured and not (own or schedule.error_scale):
        return
    nudge = abs(network.settings.infer.nudge)  # which an automatic scale follows
    scale = (own or schedule.error_scale or nudge) / nudge
    finest, spread = scale * min(network.thresholds()), (y.max(0) - y.min(0)).max()
    if 0 < spread < finest and len(y) >= 32:
        raise DataError(
            f"the targets vary by {spread:.3g} at most, which is less than the finest error spike, "
            f"{finest:g}. Scale the targets up, or raise schedule.n"
        )
