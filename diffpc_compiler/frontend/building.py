"""From definitions, each after those that it reads in the present frame, to layers."""

from collections.abc import Mapping

from diffpc_compiler.frontend.declarations import Definition
from diffpc_compiler.network import Architecture, Connection, Layer
from diffpc_compiler.network.roles import with_roles
from diffpc_dsl import SourceError


def build(
    definitions: Mapping[str, Definition],
) -> tuple[tuple[Layer, ...], tuple[Connection, ...]]:
    """Each distinct delay is a layer too, just before the first that reads it."""
    shapes = _delayed_shapes(definitions)
    layers: dict[str, Layer] = {}
    connections: list[Connection] = []
    for name, definition in definitions.items():
        for delay in (mention.delay for mention in definition.mentions if mention.delay):
            layers[delay.name] = Layer(delay.name, "delay", shapes[delay.source], delay=delay)
        layers[name], incoming = definition.build(shapes)
        shapes[name] = layers[name].shape
        connections += incoming
    return with_roles(Architecture(tuple(layers.values()), tuple(connections))), tuple(connections)


def _delayed_shapes(definitions: Mapping[str, Definition]) -> dict[str, tuple[int, ...]]:
    """Enough shapes to cover what delays read, which may not have been built by then."""
    delayed = [name for each in definitions.values() for name, delay in each.mentions if delay]
    shapes: dict[str, tuple[int, ...]] = {}
    while unknown := next((name for name in delayed if name.text not in shapes), None):
        count = len(shapes)
        for name, definition in definitions.items():
            if name not in shapes and (shape := definition.shape(shapes)):
                shapes[name] = shape
        if len(shapes) == count:
            message = f"nothing settles the shape of '{unknown.text}', which depends on itself"
            raise SourceError.at(unknown.span, message, "add a term that reads an earlier layer")
    return shapes
