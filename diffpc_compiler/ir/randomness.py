"""A neuron's own index, and random numbers, as expressions that a pass can use.

Each function adds what its expression needs to the graph, which must be the pass's own copy.
"""

import zlib
from itertools import accumulate
from typing import Literal

from diffpc_compiler.formats import KEY_BITS, RANDOM_BITS, Format
from diffpc_compiler.ir.expr import Expr, Ref, scramble
from diffpc_compiler.ir.graph import Graph, Register, Table, Unit
from diffpc_compiler.ir.phases import PHASES
from diffpc_compiler.ir.program import Assign, Program
from diffpc_compiler.ir.verify import InvalidGraph

INDEX, KEY, SEED, CLOCK = map(Ref, ("neuron_index", "sample_key", "neuron_seed", "tick_number"))


def neuron_index(graph: Graph, layer: str) -> Expr:
    """The neuron's place in its layer, from 0, in the order of a flattened PyTorch tensor."""
    size = graph.network.layer(layer).size
    register = Register(Format(max(2, 1 + size.bit_length()), 0), "memory", initial=range(size))
    graph.put(Unit(layer, "index", {INDEX.name: register}))
    return INDEX


def random(
    graph: Graph,
    layer: str,
    stream: str,
    *,
    bits: int = 16,
    per: Literal["tick", "sample", "neuron"] = "tick",
) -> Expr:
    """A number that is uniform from 0 to 2**bits − 1, and independent of any other `stream`'s.

    It differs between neurons. `per` says whether it also does between samples, and between ticks.
    """
    if not 1 <= bits <= RANDOM_BITS or per not in ("tick", "sample", "neuron"):
        raise InvalidGraph(
            f"a random number has 1 to {RANDOM_BITS} bits, and is per 'tick', 'sample' or 'neuron'"
        )
    index, salt = neuron_index(graph, layer), _number(f"{layer}/{stream}")
    if per == "neuron":
        return scramble(salt, index) >> RANDOM_BITS - bits
    word = Format(KEY_BITS + 1, 0)
    seeding = Assign(SEED.name, scramble(KEY, index) >> RANDOM_BITS - KEY_BITS)
    registers = {KEY.name: Register(word, "sample"), SEED.name: Register(word)}
    graph.put(Unit(layer, "random", registers, programs={"reset": Program((seeding,))}))
    graph.bind(keys={layer: KEY.name})
    counter = _clock(graph, layer) + salt if per == "tick" else salt
    return scramble(SEED, counter) >> RANDOM_BITS - bits


def chance(
    graph: Graph,
    layer: str,
    stream: str,
    probability: float,
    *,
    per: Literal["tick", "sample", "neuron"] = "tick",
) -> Expr:
    """A condition that holds with this probability, to within 2**-24."""
    return random(graph, layer, stream, bits=24, per=per) < round(probability * 2**24)


def _clock(graph: Graph, layer: str) -> Expr:
    """The number of ticks since the iteration began."""
    if set(graph.stages) != set(PHASES):
        raise InvalidGraph("random numbers for each tick need stages: run insert-schedulers first")
    starts = list(accumulate((graph.stages[phase].ticks for phase in PHASES), initial=0))
    ticks = {phase: tuple(range(*starts[k : k + 2])) for k, phase in enumerate(PHASES)}
    graph.put(Unit(layer, "clock", tables={CLOCK.name: Table(ticks, 0)}))
    return CLOCK


def _number(text: str) -> int:
    """It leaves room to add the clock within 32-bit arithmetic."""
    return zlib.crc32(text.encode()) >> 2
