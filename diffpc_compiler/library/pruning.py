"""Magnitude pruning: the smallest weights are removed, a few at a time, as a run goes on.

The share that is kept falls as a cubic (Zhu and Gupta, 2017), so the network can adapt while it has
weights to spare. Weights are ranked over the whole network, so larger tensors lose more.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffpc_compiler.ir import Graph, Mask
from diffpc_compiler.passes import Pass, check_range


@dataclass(frozen=True)
class MagnitudePruning(Pass):
    name = "magnitude-pruning"
    keep: float = 0.1
    """The share of the weights that remains. Biases are not pruned."""
    start: float = 0.1
    end: float = 0.6
    """The shares of a run between which it prunes."""

    def __post_init__(self) -> None:
        check_range(self, keep=(0, 1), start=(0, 1), end=(self.start, 1))

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        graph.masks.append(Mask(tuple(graph.network.weight_shapes()), self.largest))
        return graph

    def largest(self, weights: Mapping[str, Any], progress: float) -> dict[str, Any]:
        left = np.interp(progress, [self.start, self.end], [1, 0]) if progress < self.end else 0
        scores = {name: _scores(values) for name, values in weights.items()}
        ranked = np.concatenate([each.ravel() for each in scores.values()])
        dropped = round(len(ranked) * (1 - self.keep) * (1 - left**3))
        cut = np.partition(ranked, dropped - 1)[dropped - 1] if dropped else -1
        return {name: each > cut for name, each in scores.items()}


def _scores(weights: Any) -> Any:
    """Each square, over the sum of those no smaller in its tensor (Lee et al., 2021).

    Unlike bare sizes, these compare across layers, and a tensor's largest weight always scores 1.
    """
    squares = np.square(weights.ravel(), dtype=np.float64)
    order = np.argsort(-squares, kind="stable")
    scores = np.empty_like(squares)
    scores[order] = squares[order] / np.cumsum(squares[order]).clip(1e-300)
    return scores.reshape(weights.shape)
