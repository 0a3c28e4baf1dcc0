"""Telling the hidden layers that must relax from those that are passive."""

from dataclasses import replace

from diffpc_compiler.network.architecture import Architecture
from diffpc_compiler.network.layers import Layer


def with_roles(network: Architecture) -> tuple[Layer, ...]:
    """Its layers. An inner one is `hidden` if an error reaches it and is of use, else `passive`.

    No error flows back in time, so a layer that only a delay reads hears none. An error is of use
    to a latent, to weights that learn, and to the hidden layers below.
    """
    inner = [layer for layer in network.predicted if layer.role != "output"]
    hearing, hidden = {layer.name for layer in network.outputs}, set[str]()
    for layer in reversed(inner):
        if any(c.target in hearing for c in network.out_of(layer.name)):
            hearing.add(layer.name)
    has_frozen = not all(layer.learn for layer in network.layers)
    for layer in (layer for layer in inner if layer.name in hearing):
        terms = network.into(layer.name)
        learns = layer.learn and any(c.weight for c in terms)
        if not has_frozen or learns or layer.is_latent or any(c.source in hidden for c in terms):
            hidden.add(layer.name)
    return tuple(
        layer
        if layer.is_fed or layer.role == "output"
        else replace(layer, role="hidden" if layer.name in hidden else "passive")
        for layer in network.layers
    )
