"""The defaults that depend on the network: how it relaxes, if the text does not say.

With live predictions, relaxation is stable only while γ is small against the weights' largest
gain, which convolutions and long chains soon outgrow in training. But with a small γ an error
barely crosses one connection. Fixed predictions cannot oscillate, so they allow a large γ.
"""

import math
from collections.abc import Mapping

from diffpc_compiler.frontend.statements import DEFAULTS, Values
from diffpc_compiler.network import Network

OPEN = {"schedule": ("n", "cycles", "gamma"), "infer": ("predictions",)}
"""The settings that are None until `complete` fills them in."""
MOST_LIVE_LAYERS = 4
FIXED_GAMMA = 0.5
DEEP, LAYERS_A_TICK, MOST_FOR_DEPTH = 8, 4, 6
"""Each layer rounds its activity, so past `DEEP` layers a cycle gains ticks, up to this many."""


def unwritten(keyword: str) -> Values:
    """The values of a statement that the text leaves out."""
    return DEFAULTS[keyword] | dict.fromkeys(OPEN.get(keyword, ()))


def complete(network: Network, values: Mapping[str, Values]) -> dict[str, Values]:
    """Every statement's values, with those that are still open chosen for this network."""
    schedule, hidden = values["schedule"], network.depth - 1
    is_hard = hidden > MOST_LIVE_LAYERS or any(
        c.weight and not c.operator.is_matrix for c in network.connections
    )
    predictions = values["infer"]["predictions"] or (
        "fixed" if is_hard and schedule["gamma"] is None else DEFAULTS["infer"]["predictions"]
    )
    gamma = FIXED_GAMMA if predictions == "fixed" else DEFAULTS["schedule"]["gamma"]
    cycles = max(DEFAULTS["schedule"]["cycles"], 3 * hidden)
    n = DEFAULTS["schedule"]["n"] + max(layer.activation.extra_ticks for layer in network.layers)
    if hidden > DEEP:
        n += min(1 + math.ceil((hidden - DEEP) / LAYERS_A_TICK), MOST_FOR_DEPTH)
    implied = {"n": n, "cycles": cycles, "gamma": gamma}
    chosen = {name: schedule[name] or value for name, value in implied.items()}
    infer = values["infer"] | {"predictions": predictions}
    return {**values, "schedule": schedule | chosen, "infer": infer}


def implied_values(network: Network, values: Mapping[str, Values]) -> dict[str, Values]:
    """The values that a text with these settings can leave out."""
    implied = complete(network, {keyword: unwritten(keyword) for keyword in DEFAULTS})
    chosen = implied["schedule"]["gamma"], implied["infer"]["predictions"]
    if chosen == (values["schedule"]["gamma"], values["infer"]["predictions"]):
        return implied
    return implied | {"schedule": implied["schedule"] | {"gamma": None}, "infer": DEFAULTS["infer"]}
