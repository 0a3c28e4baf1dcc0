"""Small passes that put one construct into a graph, in ways that the library's passes do not.

Like the recipes of a case, they fit any network. Each changes the programs of at most one layer,
and holds its numbers as constants, so a target that compiles has few forms to compile.
"""

import zlib
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Literal

import numpy as np

from diffpc_compiler import ir
from diffpc_compiler.ir import Assign, Const, Expr, Format, Graph, Program, Ref, Register, Unit
from diffpc_compiler.passes import Pass

WORD_BITS = 24
x_F, x_T = Ref("x_F"), Ref("x_T")


@dataclass(frozen=True)
class _InOneLayer(Pass):
    layer: int = 0
    """Counted from the second layer, and round again."""

    def apply(self, graph: Graph) -> Graph:
        graph, layers = graph.copy(), graph.network.layers
        graph.put(self._unit(graph, layers[(self.layer + 1) % len(layers)].name))
        return graph

    @abstractmethod
    def _unit(self, graph: Graph, layer: str) -> Unit: ...


@dataclass(frozen=True)
class RandomProbe(_InOneLayer):
    """Hashes every random number that it draws into a register, so that one wrong bit shows."""

    name = "random-probe"
    per: Literal["tick", "sample", "neuron"] = "tick"
    phase: Literal["relax", "prime"] = "relax"
    on_tick: bool = False
    listens: bool = False
    """Whether it hashes x_F too. To do that on each tick keeps the phase from being fused."""

    def _unit(self, graph: Graph, layer: str) -> Unit:
        digest, draw = Ref("random_digest"), ir.random(graph, layer, "probe", bits=31, per=self.per)
        key = ir.scramble(digest, x_F) if self.listens and _is_predicted(graph, layer) else digest
        block = (Assign(digest.name, ir.scramble(key, draw) >> 32 - WORD_BITS),)
        program = Program(on_tick=block) if self.on_tick else Program(block)
        programs: dict[ir.Phase, Program] = {
            "reset": Program((Assign(digest.name, Const(0)),)),
            self.phase: replace(program, cycle=graph.program(layer, self.phase).cycle),
        }
        register = Register(Format(WORD_BITS, 0), observed=True)
        return Unit(layer, "random_probe", {digest.name: register}, programs=programs)


@dataclass(frozen=True)
class IndexProbe(_InOneLayer):
    """Biases each neuron by its index."""

    name = "index-probe"

    def _unit(self, graph: Graph, layer: str) -> Unit:
        bits = graph.network.layer(layer).size.bit_length()
        return _driving(graph, layer, "index_probe", ir.neuron_index(graph, layer), bits, "reset")


@dataclass(frozen=True)
class MemoryProbe(_InOneLayer):
    """A memory that starts unequal, and gains a step for each sample, of the sign of its state."""

    name = "memory-probe"
    bits: int = 4
    """A step is up to a quarter of the range, so a narrow memory soon saturates, either way."""
    read_in: Literal["reset", "relax"] | None = "reset"
    """Where it biases its neuron. With None it only learns."""

    def _unit(self, graph: Graph, layer: str) -> Unit:
        format, size = Format(self.bits, self.bits - 1), graph.network.layer(layer).size
        level, change, step = Ref("memory_level"), "memory_change", Ref("memory_step")
        initial = np.random.default_rng(size).integers(-format.limit, format.limit, size).tolist()
        registers = {
            level.name: Register(format, "memory", initial=tuple(initial), change=change),
            change: Register(replace(format, bits=WORD_BITS)),
        }
        unit = Unit(layer, "memory_probe")
        if self.read_in:
            unit = _driving(graph, layer, unit.kind, level, format.fraction, self.read_in)
        learn = Program((Assign(change, ir.where(x_T > 0, step, -step)),))
        return replace(
            unit,
            registers={**unit.registers, **registers},
            constants={**unit.constants, step.name: (1 << min(self.bits, WORD_BITS) - 2) - 1},
            programs={**unit.programs, "learn": learn},
        )


@dataclass(frozen=True)
class WideningProbe(_InOneLayer):
    """A count of cycles that outgrows its 3 bits, and fits them once they have widened."""

    name = "widening-probe"
    start: int = 2
    """From 4 up it overflows at once, and so in prediction too."""

    def _unit(self, graph: Graph, layer: str) -> Unit:
        count, start = Ref("widening_count"), Ref("widening_start")
        counting = Assign(count.name, ir.minimum(count + ir.where(x_T > 0, 2, 1), 15))
        programs: dict[ir.Phase, Program] = {
            "reset": Program((Assign(count.name, start),)),
            "relax": Program((counting,)),
        }
        registers = {count.name: Register(Format(3, 0), observed=True)}
        return Unit(layer, "widening_probe", registers, {start.name: self.start}, programs=programs)


@dataclass(frozen=True)
class OwnWeightProbe(Pass):
    """Gives the synapses that transpose a weight each of these kinds of weight in turn."""

    name = "own-weight-probe"
    kinds: tuple[Literal["fixed", "learnt", "transposed"], ...] = ("fixed",)

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        backward = (s for s in graph.synapses() if s.transposed and s.connection.weight)
        for synapse, kind in zip(backward, cycle(self.kinds)):
            if kind != "transposed":
                graph.put(replace(synapse, weight=ir.OwnWeight(_unlike, kind == "learnt")))
        return graph


@dataclass(frozen=True)
class MaskProbe(Pass):
    """Multiplies each weight by one of these factors, chosen afresh as a run goes on."""

    name = "mask-probe"
    factors: tuple[float, ...] = (0, 1)
    every: int = 1
    """It masks one tensor in this many."""
    by_row: bool = False
    """Whether all the weights into a neuron, or of a filter, share a factor."""

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        weights = tuple(graph.network.weight_shapes())[:: -self.every]
        graph.masks.append(ir.Mask(weights, self._choose))
        return graph

    def _choose(self, weights: Mapping[str, Any], progress: float) -> dict[str, Any]:
        def factors(name: str, shape: tuple[int, ...]) -> Any:
            random = np.random.default_rng([zlib.crc32(name.encode()), int(4 * progress)])
            drawn = (shape[0], *[1] * (len(shape) - 1)) if self.by_row else shape
            return np.broadcast_to(random.choice(self.factors, drawn), shape)

        return {name: factors(name, values.shape) for name, values in weights.items()}


def _unlike(weight: Any) -> Any:
    """Values that differ from W's in place and in sign. Some are too large for its format."""
    return -1.5 * np.roll(weight, 1)


def _is_predicted(graph: Graph, layer: str) -> bool:
    return not graph.network.layer(layer).is_fed


def _driving(graph: Graph, layer: str, kind: str, value: Expr, bits: int, phase: ir.Phase) -> Unit:
    """A unit that shows a quarter of value / 2**bits, and adds it to x_F in each cycle."""
    drive, up, down = (Ref(f"{kind}_{part}") for part in ("drive", "up", "down"))
    state = graph.format((layer, x_T.name))
    shift = state.fraction - bits - 2
    block = [Assign(drive.name, ir.round_shift(value << up, down))]
    block += [Assign(x_F.name, x_F + drive)] * _is_predicted(graph, layer)
    return Unit(
        layer,
        kind,
        {drive.name: Register(state, observed=True)},
        {up.name: max(0, shift), down.name: max(0, -shift)},
        programs={"reset": Program((Assign(drive.name, Const(0)),)), phase: Program(tuple(block))},
    )
