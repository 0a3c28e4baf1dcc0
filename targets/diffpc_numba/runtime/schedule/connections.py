"""A connection as steps: its pool, if it has one, and then its operator."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from diffpc_compiler.formats import Format
from diffpc_compiler.native.team import Step
from diffpc_compiler.network import Connection, Network
from diffpc_compiler.operators import Conv, Dense, Winners
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.conv.link import ConvLink
from diffpc_numba.runtime.dense.link import DenseLink
from diffpc_numba.runtime.links import IdentityLink, Link, WeightedLink, channels_last
from diffpc_numba.runtime.pool.projection import PoolMemory
from diffpc_numba.runtime.ports import Port
from diffpc_numba.runtime.schedule.layers import places_of


class Projection:
    def __init__(self, network: Network, connection: Connection, *, both_ways: bool) -> None:
        self.connection, self._source = connection, places_of(network, connection.source)
        source, target = self._source, places_of(network, connection.target)
        if connection.pool:
            source = channels_last(
                connection.pool.window.channels, connection.pool.window.positions
            )
        ends = connection, source, target
        limit = Format(network.settings.quantize.weights, 0).limit
        self.link: Link = IdentityLink(*ends)
        if isinstance(connection.operator, Dense):
            self.link = DenseLink(*ends, limit, both_ways=both_ways)
        elif isinstance(connection.operator, Conv):
            shape = network.weight_shapes()[connection.weight or ""]
            self.link = ConvLink(*ends, limit, shape=shape, both_ways=both_ways)
        self._pool: PoolMemory | None = None
        self.shares_weight = any(
            other.weight == connection.weight and other != connection
            for other in network.connections
        )

    def allocate(self, rows: int) -> None:
        if self.connection.pool:
            self._pool = PoolMemory(self.connection.pool, self._source, rows)

    def packing(self, weights: Mapping[str, Any], changed: Mapping[str, Any]) -> list[Step]:
        name = self.connection.weight or ""
        if isinstance(self.link, DenseLink) and name in changed:
            return [self.link.repacking(weights[name], changed[name])]
        return [self.link.packing(weights[name])] if isinstance(self.link, WeightedLink) else []

    def pooled_pre(self, count: int) -> NDArray[Any] | None:
        return self._pool.pooled_pre[:count, self._pool.places] if self._pool else None

    def forgetting(self) -> list[Step]:
        return self._pool.forgetting() if self._pool else []

    def winners(self, count: int) -> Winners:
        return self._pool.winners(count) if self._pool else None

    def delivery(
        self, port: Port, accumulator: Accumulator, *, transposed: bool, is_priming: bool
    ) -> list[Step]:
        if not self._pool:
            return [self.link.delivery(port, accumulator, transposed=transposed)]
        if transposed:
            pooled, unpooling = self._pool.unpooling(accumulator)
            return [self.link.delivery(port, pooled, transposed=True), unpooling]
        pooling = self._pool.pooling(port, accumulator, is_priming=is_priming)
        return [pooling, self.link.delivery(self._pool.port, accumulator, transposed=False)]

    def seen(self, pre: NDArray[Any]) -> NDArray[Any]:
        """The source's `pre` as the link sees it, once `pooling_pre` has run."""
        return self._pool.pooled_pre if self._pool else pre

    def pooling_pre(self, pre: NDArray[Any], reporter: Accumulator) -> list[Step]:
        if self._pool and self.connection.weight:
            return [self._pool.pooling_pre(pre, reporter)]
        return []
