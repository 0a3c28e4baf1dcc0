"""Feedback alignment: errors go back through random weights B, and not through Wᵀ.

No synapse then needs another's weight. W comes to agree with B enough for learning to work
(Lillicrap et al., 2016). If B is `learnt` too, the two converge (Kolen and Pollack, 1994).
A synapse to which an earlier pass gave a weight keeps that one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.ir import Graph, OwnWeight
from diffpc_compiler.passes import Pass, check_range


@dataclass(frozen=True)
class FeedbackAlignment(Pass):
    name = "feedback-alignment"
    strength: float = 1.0
    """B starts this far from W towards a random matrix of W's size. 0 keeps the transpose."""
    learnt: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(self, strength=(0, 1), seed=(0, 2**63))

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for number, synapse in enumerate(graph.synapses() if self.strength or self.learnt else ()):
            if synapse.transposed and synapse.connection.weight and not synapse.weight:
                weight = OwnWeight(partial(self.feedback, number), self.learnt)
                graph.put(replace(synapse, weight=weight))
        return graph

    def feedback(self, number: int, forward: Any) -> Any:
        reach = np.sqrt(3 * np.mean(np.square(forward), dtype=np.float64)).astype(np.float32)
        random = np.random.default_rng([self.seed, number]).uniform(-reach, reach, forward.shape)
        return forward + self.strength * (random - forward)
