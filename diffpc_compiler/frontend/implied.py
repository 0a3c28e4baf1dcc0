"""The one default that depends on the rest of the text: `infer.precision`."""

from collections.abc import Mapping

from diffpc_compiler.frontend.statements import DEFAULTS, Values, from_values
from diffpc_compiler.network import Architecture


def unwritten(keyword: str) -> Values:
    """The values of a statement that the text leaves out, less what `complete` fills in."""
    return {name: value for name, value in DEFAULTS[keyword].items() if name != "precision"}


def complete(network: Architecture, values: Mapping[str, Values]) -> dict[str, Values]:
    return {**values, "infer": implied_values(network, values)["infer"] | values["infer"]}


def implied_values(network: Architecture, values: Mapping[str, Values]) -> dict[str, Values]:
    """The values that a text with these settings can leave out.

    A rate that the text sets was meant for the paper's energy. So is a start that has errors of
    its own, which precisions would magnify, and a latent, which they would hold still.
    """
    settings = from_values(values)
    has_rate = settings.schedule.gamma or any(layer.gamma for layer in network.hidden)
    precision = 1 if has_rate or network.has_latents or not settings.starts_at_rest else None
    return DEFAULTS | {"infer": DEFAULTS["infer"] | {"precision": precision}}
