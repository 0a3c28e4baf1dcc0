"""The interfaces of links and projections, and the identity link.

A neuron's place is its index in a register, which differs from its own with channels last.
`places[k]` is the place of neuron k.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import Kernel, Pointer, Step, Struct
from diffpc_compiler.runtime import Connection, Winners
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.ports import Port, report

Array = NDArray[Any]
Places = NDArray[np.int32]
NOWHERE = -1


@dataclass(eq=False)
class Link(ABC):
    """A connection's operator, from the places of its (pooled) source to those of its target."""

    connection: Connection
    source: Places
    target: Places
    weight_limit: int
    weight_shape: tuple[int, ...]
    """The shape of the whole tensor, of which the connection may use only a part."""
    both_ways: bool

    wants_channels_last: ClassVar[bool] = False
    wants_whole_tiles: ClassVar[bool] = False
    """Whether a delivery takes as long for a few samples as for `MOST_ROWS`."""
    positions: int = field(default=1, init=False)
    """How many positions of the target share each weight."""

    def __post_init__(self) -> None:  # noqa: B027
        """Build the link's tables."""

    @abstractmethod
    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        """A step that adds W, or Wᵀ, times the port's events to the accumulator."""

    def packing(self, weights: Mapping[str, Array]) -> list[Step]:
        """Steps that copy its weight, a tensor in column order, to the layout its kernels read."""
        return []


@dataclass(eq=False)
class Projection:
    """A connection as the schedule sees it. This class has no pool, and a subclass adds one."""

    link: Link
    source: Places
    seen: list[str]
    back: Link
    """The link of transposed synapses, which is another only if it has its own weight."""

    def packing(self, weights: Mapping[str, Array]) -> list[Step]:
        links = [self.link] if self.back is self.link else [self.link, self.back]
        return [step for link in links for step in link.packing(weights)]

    def allocate(self, rows: int) -> None:
        """Allocate the pool's memory, if any, for this many samples."""

    def delivery(
        self, port: Port, accumulator: Accumulator, *, transposed: bool, is_priming: bool
    ) -> list[Step]:
        link = self.back if transposed else self.link
        return [link.delivery(port, accumulator, transposed=transposed)]

    def forgetting(self) -> list[Step]:
        return []

    def winners(self, count: int) -> Winners:
        return None

    def pooling(self, name: str, register: Array, reporter: Accumulator) -> list[Step]:
        """Steps that take one of the source's registers through the pool, after a run."""
        return []

    def pooled(self, name: str, register: Array) -> Array:
        """That register at the link's places, once those steps have run."""
        return register


class ConnectionPlan(NamedTuple):
    """The classes that run a connection. Only the wiring imports them."""

    link: type[Link]
    projection: type[Projection]
    weight_limit: int
    seen: list[str]
    """The source's registers that the host wants as the weights see them."""


def channels_last(channels: int, pixels: int) -> Places:
    """The places that put each pixel's channels side by side."""
    return np.arange(channels * pixels, dtype=np.int32).reshape(pixels, channels).T.ravel()


def by_place(places: Places, values: Any, size: int | None = None) -> Places:
    """A table of `values[k]` at `places[k]`, and `NOWHERE` elsewhere."""
    table = np.full(len(places) if size is None else size, NOWHERE, np.int32)
    table[places] = values
    return table


class IdentityDelivery(Struct):
    port: Port
    accumulator: Accumulator
    destinations: Pointer[np.int32]


class IdentityLink(Link):
    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        fed = self.target[self.connection.neurons]
        table = (
            by_place(fed, self.source, len(self.target))
            if transposed
            else by_place(self.source, fed)
        )
        return Step(
            _deliver, IdentityDelivery(port=port, accumulator=accumulator, destinations=table)
        )


@Kernel
def _deliver(r: IdentityDelivery, start: int, stop: int, tick: int, thread: int) -> None:
    port, a, destinations = r.port, r.accumulator, r.destinations
    factor, limit, most = a.factor, a.limit, a.most
    for row in range(start, stop):
        places, values = port.places + row * port.stride, port.values + row * port.stride
        register, excess = a.register + row * a.stride, 0
        for k in range(port.count[row]):
            place, value = destinations[places[k]], values[k]
            if place != NOWHERE:
                new = register[place] + value * factor
                register[place], excess = new, excess | most - abs(value) | limit - abs(new)
        if port.count[row]:
            a.status[row] = RECEIVED
        if excess < 0:
            report(a.fault, a.code)
