"""The convolution link: event by event when few neurons fire, and a dense product when many do."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import THREADS, Step, aligned_zeros, in_parallel, padded
from diffpc_compiler.native.simd import HALF, LANES
from diffpc_compiler.runtime import CompileError, Conv, ConvTranspose
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.conv.kernels import PIECE, Convolution, Packing, convolve, lanes_for, pack
from diffpc_numba.runtime.conv.tables import backward, event_tables, forward, product_tables
from diffpc_numba.runtime.links import NOWHERE, Array, Link, Places, by_place, channels_last
from diffpc_numba.runtime.ports import Port

EVENT_COST = 5
"""The cost of adding 8 weights for an event, in multiples of 8 weights of the dense product."""
BLOCK = 4096


class End(NamedTuple):
    """The places of the neurons at one end of a link, in a register of `size`."""

    places: Places
    size: int


class ConvLink(Link):
    wants_channels_last = True
    is_reversed: ClassVar[bool] = False
    """Whether `conv` leads from the target to the source."""

    @property
    def conv(self) -> Conv:
        return cast(Conv, self.connection.operator)

    def ends(self, *, transposed: bool) -> tuple[End, End]:
        """The senders and the receivers of one direction."""
        source = End(self.source, len(self.source))
        target = End(self.target[self.connection.neurons], len(self.target))
        return (target, source) if transposed else (source, target)

    def __post_init__(self) -> None:
        connection, shape = self.connection, self.weight_shape
        self.positions = self.conv.window.positions
        numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape, order="F")
        self.numbers = connection.part({connection.weight or "": numbers})
        self._packings: list[Packing] = []
        self._fields = [self._direction(transposed=t) for t in (False, True)[: 1 + self.both_ways]]

    def packing(self, weights: Mapping[str, Array]) -> list[Step]:
        for packing in self._packings:
            packing.set(weights=weights[self.connection.weight or ""])
        steps = [(Step(pack, g), g.get("table").size) for g in self._packings]
        return [in_parallel(step, BLOCK, size) for step, size in steps if size]

    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        fields = self._fields[transposed]
        return Step(convolve, Convolution(port=port, accumulator=accumulator, **fields))

    def _direction(self, *, transposed: bool) -> dict[str, Any]:
        """The fields of one direction's `Convolution`, except its port and its accumulator."""
        conv, is_backward = self.conv, transposed != self.is_reversed
        (senders, count), (receivers, _) = self.ends(transposed=transposed)
        channels = conv.window.channels if is_backward else conv.filters
        size, fan = len(receivers), conv.fan_out if is_backward else conv.fan_in
        if (bits := min(15, ((2**31 - 1) // (fan * self.weight_limit) + 1).bit_length() - 1)) < 1:
            raise CompileError(
                f"'{self.connection.weight}' sums {fan:,} weights, too many for the numba target "
                "at this word length. Lower quantize.weights, or the layer's own bits"
            )
        direction = (backward if is_backward else forward)(conv, self.numbers)
        dense = product_tables(direction.products, padded(size, LANES) + LANES)
        events = event_tables(conv, self.numbers, transposed=is_backward)
        pieces, width = dense["pieces"].reshape(-1, PIECE), events["tap_rows"].shape[1]
        lanes = lanes_for(channels // conv.groups)
        dense_cost = int((pieces[:, 1] * pieces[:, 3]).sum()) * lanes // HALF
        event_cost = (
            EVENT_COST * len(events["targets"]) / (len(events["target_starts"]) - 1) * width / HALF
        )
        # A neuron that another connection feeds gets a pixel with no targets.
        nothing = {"pixel": len(events["target_starts"]) - 1, "tap_row": 0, "column": 0}
        events["target_starts"] = np.pad(events["target_starts"], (0, 1), "edge")
        events["staging"], nothing["staging"] = direction.staging, direction.image_size + 1
        for name, otherwise in nothing.items():
            table = by_place(senders, events[name], count)
            events[name] = np.where(table == NOWHERE, np.int32(otherwise), table)
        destinations = by_place(channels_last(channels, size // channels), receivers)
        sums_stride = padded(size + channels, LANES) + 3 * LANES
        return (dense | events) | {
            "matrices": self._packed(dense["matrices"]),
            "tap_rows": self._packed(events["tap_rows"]),
            "tap_width": width,
            "piece_count": len(pieces),
            "lanes": lanes,
            "is_one_product": len(direction.products) == 1,
            "bits": bits,
            "dense_from": math.ceil(dense_cost / max(event_cost, 1)),
            "size": size,
            "sums": aligned_zeros((THREADS, sums_stride), np.int32),
            "wide": aligned_zeros((THREADS, sums_stride), np.int64),
            "is_in_place": np.array_equal(destinations, np.arange(size)),
            "destinations": destinations,
            "image": aligned_zeros(
                (THREADS, padded(direction.image_size + 2, 2 * LANES)), np.int16
            ),
        }

    def _packed(self, table: NDArray[np.int32]) -> Any:
        """An array that `packing` fills with the weights whose indices are in the table."""
        packed = aligned_zeros(table.size, np.int16)
        self._packings.append(Packing(table=table, packed=packed))
        return packed


class ConvTransposeLink(ConvLink):
    """The link of the convolution that it transposes, with the two directions swapped."""

    is_reversed = True

    @property
    def conv(self) -> Conv:
        return cast(ConvTranspose, self.connection.operator).conv
