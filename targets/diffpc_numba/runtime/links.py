"""What the simulator needs of each kind of connection, and the simplest kind.

A layer's neurons are not always in memory in their own order. `places[k]` is where neuron k is.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import Step
from diffpc_compiler.network import Connection
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.neurons import RECEIVED
from diffpc_numba.runtime.ports import Port, report

Array = NDArray[Any]
Places = NDArray[np.int32]
NOWHERE = -1


class UpdateSteps(NamedTuple):
    """How a weight's or a bias's update is summed."""

    arguments: Struct
    """It has the fields `samples` and `factor`."""
    per_sample: list[Step]
    """These take what they need of rows that have run. Row r holds sample `tick + r`."""
    per_batch: list[Step]


class Link(ABC):
    """A connection's operator, from the places of its (pooled) source to those of its target."""

    def __init__(self, connection: Connection, source: Places, target: Places) -> None:
        self.connection, self.source, self.target = connection, source, target

    @abstractmethod
    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step: ...


class WeightedLink(Link):
    """Weights and their updates are whole tensors in column order, as `Tensors` holds them."""

    @abstractmethod
    def packing(self, weight: NDArray[Any]) -> Step: ...

    @abstractmethod
    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps: ...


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
