"""Upkeep: what keeps relaxation and loops stable between reviews, in every kind of run."""

from diffpc_compiler.backend import Engine

RESTRAINT = 64
"""Loops through delays have their gain clipped after this many steps."""
RATES, EARLY_SHARE = 32, 8
"""With latents, rates are checked after so many steps, or early on after this share of those so
far, when the weights grow fastest."""


def until_upkeep(engine: Engine, steps: int) -> int | None:
    """How many steps may follow these before some is due, if any ever is."""
    gaps = [RESTRAINT] * bool(engine.loops) + [_rates_gap(steps)] * engine.network.has_latents
    return min((gap - steps % gap for gap in gaps), default=None)


def keep_up(engine: Engine, steps: int) -> bool:
    """Do what is due after so many steps, and say whether that changed any weight."""
    if engine.network.has_latents and steps % _rates_gap(steps) == 0:
        engine.keep_rates()
    return bool(engine.loops) and steps % RESTRAINT == 0 and engine.restrain_loops(steps)


def _rates_gap(steps: int) -> int:
    return min(RATES, 1 << max(0, (steps // EARLY_SHARE).bit_length() - 1))
