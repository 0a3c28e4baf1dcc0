"""Widening the format of a register that has overflowed. No value changes, as no fraction does."""

from collections.abc import Sequence
from dataclasses import replace

from diffpc_compiler.errors import Overflow
from diffpc_compiler.formats import Formats
from diffpc_compiler.formats.choose import FAMILIES, Headroom, widen
from diffpc_compiler.ir import Graph, InvalidGraph
from diffpc_compiler.passes import Pass, lower

MOST_HEADROOM = 24
"""A format widens by itself up to a range of ±2**MOST_HEADROOM."""


def widened(
    graph: Graph, passes: Sequence[Pass], headroom: Headroom, overflow: Overflow
) -> tuple[Formats, Headroom] | None:
    """With more room in the format that the register follows, or else in its own, if allowed."""
    network, old, layer, register = graph.network, graph.formats, overflow.layer, overflow.register
    format = graph.core(layer).formats.get(register)
    if network.settings.quantize.state or format is None:
        return None
    if (room := format.bits - format.fraction + 1) > MOST_HEADROOM:
        return None
    for family in () if network.origin(layer).role == "input" else reversed(FAMILIES):
        if getattr(old.layers[layer], family) == format:
            formats = widen(network, old, wider := {**headroom, (layer, family): room})
            # Two formats may be equal by chance, so see whether the register really grows.
            if (
                lower(network, formats, passes, verify_each=False).format((layer, register))
                != format
            ):
                return formats, wider
    if graph.core(layer).registers[register].source != "program":
        return None
    formats = replace(old, widened={**old.widened, f"{layer}.{register}": room})
    try:
        lower(network, formats, passes, verify_each=False)
    except InvalidGraph:  # its arithmetic would no longer fit
        return None
    return formats, headroom
