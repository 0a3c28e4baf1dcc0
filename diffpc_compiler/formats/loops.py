"""Loops through delays, and keeping their gain under 1.

No error flows back in time, so nothing tells a recurrent weight that it amplifies. Learning raises
its gain until the activity grows from frame to frame without bound. So the singular values of each
loop are clipped. As in `curvature`, products are of whole numbers, so every CPU finds the same.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats.curvature import whole
from diffpc_compiler.network import Architecture, Connection, Layer

MOST_GAIN = 0.95
DIRECTIONS, ROUNDS = 16, 4
"""So many of a loop's strongest directions are found, in so many rounds of power iteration."""
NARROW = 64
"""Adam moves all of a neuron's weights at one pace, so a loop's gain would change faster the wider
it is. Recurrent weights with more inputs than this take smaller steps in proportion."""
Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Loop:
    """The way from one delay back to the layers whose delays close loops with it."""

    delay: Layer
    connections: tuple[Connection, ...]
    ends: frozenset[str]
    limit: float

    @property
    def first_weights(self) -> list[Connection]:
        """The first connection with a weight, along each path."""
        reached, found = {self.delay.name}, []
        for c in (c for c in self.connections if c.source in reached):
            if c.weight:
                found.append(c)
            else:
                reached.add(c.target)
        return found


def loops_of(network: Architecture, *, unbounded: bool) -> Iterator[Loop]:
    """All of them, or only those on which no activation has bounds to stop the growth."""
    if not network.delays:
        return
    graph = nx.DiGraph([(c.source, c.target) for c in network.connections])
    graph.add_edges_from((network.origin(d.name).name, d.name) for d in network.delays)
    if unbounded:
        bounded = (e.name for e in network.layers if np.isfinite(e.activation.bounds).all())
        graph.remove_nodes_from(list(bounded))
    for names in nx.strongly_connected_components(graph):
        delays = [delay for delay in network.delays if delay.name in names]
        inside = tuple(c for c in network.connections if {c.source, c.target} <= names)
        ends = frozenset(network.origin(delay.name).name for delay in delays)
        yield from (
            Loop(delay, inside, ends, MOST_GAIN / len(delays)) for delay in delays if inside
        )


def paces(network: Architecture) -> dict[str, float]:
    """What multiplies the optimiser's steps for each weight and bias that learns."""
    found = {name: 1.0 for name in network.parameter_shapes() if name not in network.frozen}
    for loop in loops_of(network, unbounded=False):
        for c in (c for c in loop.first_weights if c.weight in found):
            found[c.weight or ""] = min(1, NARROW / c.operator.fan_in)
    return found


def restrain(
    network: Architecture, loop: Loop, parameters: Mapping[str, NDArray[np.float32]], seed: int
) -> bool:
    """Shrink the loop's weights where its gain is over its limit, and say whether it was."""
    learnt = [c for c in loop.first_weights if c.weight not in network.frozen]
    if not learnt:
        return False
    forward, back = _linearised(network, loop, parameters)
    size = loop.delay.size
    x = np.random.default_rng(seed).random((min(DIRECTIONS, size), size)) - 0.5
    for _ in range(ROUNDS):
        x = _orthonormal(back(forward(x)))
    gains = np.sqrt(sum(np.square(end).sum(axis=1) for end in forward(x).values()))
    kept = loop.limit / np.maximum(gains, loop.limit)
    for c in learnt if kept.min() < 1 else ():
        weight = c.part(parameters)
        if c.source == loop.delay.name and c.operator.is_matrix and not c.pool:
            excess = _product(c.operator.forward, weight, x) * (1 - kept[:, None])
            weight -= _product(c.operator.outer, excess, x)
        else:  # it cannot change in one direction alone
            weight *= np.float32(kept.min())
    return bool(kept.min() < 1)


def _linearised(
    network: Architecture, loop: Loop, parameters: Mapping[str, NDArray[np.float32]]
) -> tuple[Callable[[NDArray[Any]], Arrays], Callable[[Arrays], NDArray[Any]]]:
    """The loop's map with each φ at its steepest, and its transpose."""
    maps, rows = [], min(DIRECTIONS, loop.delay.size)
    for c in loop.connections:
        weight, step = whole(c.part(parameters)) if c.weight else (None, 1.0)
        steepest = network.layer(c.target).activation.steepest
        winners = c.choose(np.zeros((rows, network.layer(c.source).size)))
        maps.append((c, weight, step * steepest / c.divisor, winners))

    def zeros() -> Arrays:
        names = {name for c in loop.connections for name in (c.source, c.target)}
        return {name: np.zeros((rows, network.layer(name).size)) for name in names}

    def forward(x: NDArray[Any]) -> Arrays:
        values = zeros() | {loop.delay.name: x}
        for c, weight, step, winners in maps:
            sent, unit = whole(values[c.source])
            values[c.target][:, c.neurons] += c.forward(weight, sent, winners) * (step * unit)
        return {name: values[name] for name in sorted(loop.ends)}

    def back(ends: Arrays) -> NDArray[Any]:
        values = zeros() | ends
        for c, weight, step, winners in reversed(maps):
            sent, unit = whole(values[c.target])
            values[c.source] += c.transpose(weight, sent, winners) * (step * unit)
        return values[loop.delay.name]

    return forward, back


def _product(multiply: Callable[..., NDArray[Any]], a: NDArray[Any], b: NDArray[Any]) -> Any:
    (a, a_unit), (b, b_unit) = whole(a), whole(b)
    return multiply(a, b) * (a_unit * b_unit)


def _orthonormal(rows: NDArray[Any]) -> NDArray[Any]:
    """Gram–Schmidt. A row that only repeats the earlier ones becomes 0."""
    rows = np.ascontiguousarray(rows)
    least = np.square(rows).sum() * 2.0**-40
    for k, row in enumerate(rows):
        square = np.square(row).sum()
        row *= 1 / np.sqrt(square) if square > least else 0
        rows[k + 1 :] -= np.outer((rows[k + 1 :] * row).sum(axis=1), row)
    return rows
