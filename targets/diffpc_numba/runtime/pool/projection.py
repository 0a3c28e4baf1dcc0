"""A pool. It stands between a layer and an operator, with a port and an accumulator of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native.memory import aligned_zeros, padded
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.native.team import THREADS, Step
from diffpc_compiler.operators import Pool, Winners
from diffpc_compiler.windows import OUTSIDE
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.links import Places, by_place, channels_last
from diffpc_numba.runtime.pool.kernels import (
    PoolArguments,
    Pooling,
    choose_winners,
    clear_pool,
    pool_events,
    pool_pre,
)
from diffpc_numba.runtime.pool.unpooling import unpooling
from diffpc_numba.runtime.ports import Port, new_port


class PoolMemory:
    def __init__(self, pool: Pool, source: Places, rows: int) -> None:
        window, channels = pool.window, pool.window.channels
        self._window, self._rows = window, rows
        self.places = channels_last(channels, window.positions)
        position, tap = np.nonzero(window.table.T != OUTSIDE)
        pixel = window.table[tap, position]
        order, slots = np.argsort(pixel, kind="stable"), channels_last(channels, window.pixels)
        tables = {
            "window_starts": np.searchsorted(position, np.arange(window.positions + 1)),
            "windows": pixel * channels,
            "cover_starts": np.searchsorted(pixel[order], np.arange(window.pixels + 1)),
            "covers": position[order] * channels,
        }
        stride, totals_stride = padded(pool.outputs, LANES), padded(len(source), LANES) + LANES
        self.pooled_pre = aligned_zeros((rows, stride), np.int32)
        self.port = new_port(rows, pool.outputs)
        self._pool = Pooling(
            is_max=pool.kind == "max",
            channels=channels,
            positions=window.positions,
            taps=window.taps,
            size=pool.outputs,
            stride=stride + LANES,
            slots=by_place(source, slots),
            places=by_place(slots, source),
            totals=aligned_zeros((rows, totals_stride), np.int32),
            totals_stride=totals_stride,
            best=aligned_zeros((rows, stride + LANES), np.int32),
            winners=aligned_zeros((rows, stride + LANES), np.int32),
            scratch=aligned_zeros((THREADS, stride + LANES), np.int32),
            has_winners=aligned_zeros(rows, np.int32),
            is_in_place=np.array_equal(source, slots),
            pooled=self.port,
            **{name: table.astype(np.int32) for name, table in tables.items()},
        )

    def forgetting(self) -> list[Step]:
        return [Step(clear_pool, self._pool)] if self._pool.get("is_max") else []

    def pooling(self, port: Port, accumulator: Accumulator, *, is_priming: bool) -> Step:
        """A step that fills `self.port`. The accumulator is only reporter for an overflow."""
        chooses = is_priming and self._pool.get("is_max")
        return Step(
            choose_winners if chooses else pool_events,
            PoolArguments(pool=self._pool, port=port, accumulator=accumulator),
        )

    def unpooling(self, accumulator: Accumulator) -> tuple[Accumulator, Step]:
        """An accumulator for the transposed operator, and a step that empties it into this one."""
        return unpooling(self._pool, accumulator, self._rows, overlap=self._window.overlap)

    def pooling_pre(self, pre: NDArray[Any], accumulator: Accumulator) -> Step:
        fields = {"pre": pre, "pre_stride": pre.shape[1], "pooled_pre": self.pooled_pre}
        return Step(pool_pre, PoolArguments(pool=self._pool, accumulator=accumulator, **fields))

    def winners(self, count: int) -> Winners:
        if not self._pool.get("is_max"):
            return None
        window = self._window
        pixels = self._pool.get("winners")[:count, self.places] // window.channels
        taps: NDArray[Any] = pixels.reshape(count, window.channels, 1, -1) == window.table
        return np.asarray(taps.argmax(axis=2))
