"""A convolution: events when few neurons fire, and a dense product when many do."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import CompileError
from diffpc_compiler.native.memory import aligned_zeros, padded
from diffpc_compiler.native.simd import HALF, LANES
from diffpc_compiler.native.team import THREADS, Step, in_order, in_parallel
from diffpc_compiler.network import Connection
from diffpc_compiler.operators import Conv
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.conv.kernels import (
    PIECE,
    TILE,
    Convolution,
    ConvPacking,
    ConvUpdate,
    convolve,
    correlate,
    pack,
    write_update,
)
from diffpc_numba.runtime.conv.tables import (
    backward,
    event_tables,
    forward,
    lanes_for,
    product_tables,
)
from diffpc_numba.runtime.links import (
    NOWHERE,
    Array,
    Places,
    UpdateSteps,
    WeightedLink,
    by_place,
    channels_last,
)
from diffpc_numba.runtime.ports import Port

EVENT_COST = 5
"""Adding 8 weights of an event costs about as much as this many of the dense product's."""
BLOCK = 4096


class ConvLink(WeightedLink):
    def __init__(
        self,
        connection: Connection,
        source: Places,
        target: Places,
        limit: int,
        *,
        shape: tuple[int, ...],
        both_ways: bool,
    ) -> None:
        """`limit` is the largest magnitude of a weight, and `shape` that of the whole tensor."""
        super().__init__(connection, source, target)
        assert isinstance(connection.operator, Conv)
        self._conv, self._limit = connection.operator, limit
        numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape, order="F")
        self._numbers = connection.part({connection.weight or "": numbers})
        self._packings: list[ConvPacking] = []
        self._fields = [self._direction(transposed=t) for t in (False, True)[: 1 + both_ways]]

    def packing(self, weight: NDArray[Any]) -> Step:
        for packing in self._packings:
            packing.set(weights=weight)
        steps = [(Step(pack, g), g.get("table").size) for g in self._packings]
        return in_order([in_parallel(step, BLOCK, size) for step, size in steps if size])

    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        fields = self._fields[transposed]
        return Step(convolve, Convolution(port=port, accumulator=accumulator, **fields))

    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps:
        conv, direction = self._conv, forward(self._conv, self._numbers)
        positions, filters = conv.window.positions, conv.filters // conv.groups
        lanes, rows = lanes_for(filters), padded(conv.fan_in, TILE)
        blocks = -(-filters // lanes)
        weights = np.full((conv.groups, rows, blocks * lanes), NOWHERE, np.int32)
        weights[:, : conv.fan_in, :filters] = [each.weights for each in direction.products]
        reads = [np.resize(each.terms + each.reads[0], rows) for each in direction.products]
        pieces = [
            (k // blocks * rows, rows, 0, positions, 2 * k * positions * lanes, k * rows * lanes)
            for k in range(conv.groups * blocks)
        ]
        group, member, position = np.indices((conv.groups, filters, positions)).reshape(3, -1)
        staged = (
            (group * blocks + member // lanes) * positions + position
        ) * lanes + member % lanes
        spare = len(pieces) * positions * lanes  # for neurons that other connections feed
        post_staging = by_place(self.target[self.connection.neurons], staged, len(self.target))
        image_stride, errors_stride = (
            padded(2 * n + 2, 2 * LANES) for n in (direction.image_size, spare)
        )
        update = ConvUpdate(
            pre=pre,
            pre_stride=pre.shape[1],
            pre_size=len(self.source),
            pre_staging=by_place(self.source, 2 * direction.staging),
            post=post,
            post_stride=post.shape[1],
            post_size=len(self.target),
            post_staging=2
            * np.where(post_staging == NOWHERE, spare, post_staging).astype(np.int32),
            image=aligned_zeros((THREADS, image_stride), np.int16),
            image_stride=image_stride,
            errors=aligned_zeros((THREADS, errors_stride), np.int16),
            errors_stride=errors_stride,
            pieces=np.array(pieces, np.int64),
            piece_count=len(pieces),
            reads=2 * np.array(reads, np.int32),
            terms=2 * direction.products[0].reads.astype(np.int32),
            is_half_width=lanes == HALF,
            sums=aligned_zeros((THREADS, weights.size), np.int64),
            sums_stride=weights.size,
            threads=THREADS,
            weights=weights.reshape(conv.groups, rows, blocks, lanes).swapaxes(1, 2).copy(),
            out=out,
            accumulates=accumulates,
        )
        writing = in_parallel(Step(write_update, update), BLOCK, weights.size)
        return UpdateSteps(update, [Step(correlate, update)], [writing])

    def _direction(self, *, transposed: bool) -> dict[str, Any]:
        """The fields of a `Convolution`, but for its two ends."""
        conv, fed = self._conv, self.target[self.connection.neurons]
        senders, receivers = (fed, self.source) if transposed else (self.source, fed)
        count = len(self.target if transposed else self.source)
        channels = conv.window.channels if transposed else conv.filters
        size, fan = len(receivers), conv.fan_out if transposed else conv.fan_in
        if (bits := min(15, ((2**31 - 1) // (fan * self._limit) + 1).bit_length() - 1)) < 1:
            raise CompileError(
                f"'{self.connection.weight}' sums {fan:,} weights, too many for the numba target "
                "at this word length. Lower quantize.weights"
            )
        direction = (backward if transposed else forward)(conv, self._numbers)
        dense = product_tables(direction.products, padded(size, LANES) + LANES)
        events = event_tables(conv, self._numbers, transposed=transposed)
        pieces, width = dense["pieces"].reshape(-1, PIECE), events["tap_rows"].shape[1]
        lanes = lanes_for(channels // conv.groups)
        dense_cost = int((pieces[:, 1] * pieces[:, 3]).sum()) * lanes // HALF
        event_cost = (
            EVENT_COST * len(events["targets"]) / (len(events["target_starts"]) - 1) * width / HALF
        )
        # A neuron that another connection feeds has a pixel that reaches nothing.
        nothing = {"pixel": len(events["target_starts"]) - 1, "tap_row": 0, "column": 0}
        events["target_starts"] = np.pad(events["target_starts"], (0, 1), "edge")
        events["staging"], nothing["staging"] = direction.staging, direction.image_size + 1
        for name, otherwise in nothing.items():
            table = by_place(senders, events[name], count)
            events[name] = np.where(table == NOWHERE, np.int32(otherwise), table)
        destinations = by_place(channels_last(channels, size // channels), receivers)
        sums_stride = padded(size + channels, LANES) + 3 * LANES
        image_stride = padded(direction.image_size + 2, 2 * LANES)
        return (dense | events) | {
            "matrices": self._packed(dense["matrices"]),
            "tap_rows": self._packed(events["tap_rows"]),
            "tap_width": width,
            "piece_count": len(pieces),
            "is_half_width": lanes == HALF,
            "is_one_product": len(direction.products) == 1,
            "bits": bits,
            "dense_from": math.ceil(dense_cost / max(event_cost, 1)),
            "size": size,
            "sums": aligned_zeros((THREADS, sums_stride), np.int32),
            "wide": aligned_zeros((THREADS, sums_stride), np.int64),
            "sums_stride": sums_stride,
            "is_in_place": np.array_equal(destinations, np.arange(size)),
            "destinations": destinations,
            "image": aligned_zeros((THREADS, image_stride), np.int16),
            "image_stride": image_stride,
        }

    def _packed(self, table: NDArray[np.int32]) -> Any:
        """Memory that packing fills with the weights that the table numbers."""
        packed = aligned_zeros(table.size, np.int16)
        self._packings.append(ConvPacking(table=table, packed=packed))
        return packed
