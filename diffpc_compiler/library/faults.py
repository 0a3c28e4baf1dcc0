"""Hardware faults: spikes that never arrive, neurons that never send, and weights that are off.

They act in training and in prediction alike. To test a model that learnt without them, add the
pass when it is loaded.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.ir import Assign, Expr, Graph, Mask, Send, Statement, chance, transform, where
from diffpc_compiler.passes import Pass, check_range


@dataclass(frozen=True)
class HardwareFaults(Pass):
    name = "hardware-faults"
    lost_spikes: float = 0.0
    """The chance that any spike is lost. Its sender believes that it arrived."""
    dead_neurons: float = 0.0
    """The chance that a hidden neuron is dead, in all samples."""
    weight_noise: float = 0.0
    """The deviation of a fixed factor, about 1, on each weight."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(
            self, lost_spikes=(0, 1), dead_neurons=(0, 1), weight_noise=(0, 10), seed=(0, 2**63)
        )

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for unit in graph.units():
            graph.put(
                unit.map_blocks(partial(transform, change=partial(self._fail, graph, unit.layer)))
            )
        if self.weight_noise:
            graph.masks.append(Mask(tuple(graph.network.weight_shapes()), self.mismatch))
        return graph

    def _fail(self, graph: Graph, layer: str, statement: Statement) -> Statement:
        own = graph.network.layer(layer)
        may_die = own.role in ("hidden", "passive") and own.has_prior  # so no inferred input
        read = "pre", "post", graph.bindings.shown.get(layer)

        def alive(value: Expr) -> Expr:
            if not (self.dead_neurons and may_die):
                return value
            is_dead = chance(graph, layer, f"dead {self.seed}", self.dead_neurons, per="neuron")
            return where(is_dead, 0, value)

        match statement:
            case Send(port, spike) if self.lost_spikes:
                is_lost = chance(graph, layer, f"lost {port} {self.seed}", self.lost_spikes)
                return replace(statement, spike=where(is_lost, 0, alive(spike)))
            case Send(_, spike):
                return replace(statement, spike=alive(spike))
            case Assign(register, value) if register in read:
                return replace(statement, value=alive(value))
        return statement

    def mismatch(self, weights: Mapping[str, Any], progress: float) -> dict[str, Any]:
        def factors(name: str) -> Any:
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
            return random.normal(1, self.weight_noise, weights[name].shape)

        return {name: factors(name) for name in weights}
