"""A projection with a pool, which has its own port and accumulator between layer and link."""

import numpy as np

from diffpc_compiler.native import THREADS, Step, aligned_zeros, padded
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.runtime import OUTSIDE, Winners
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.links import Array, Projection, by_place, channels_last
from diffpc_numba.runtime.pool.kernels import (
    PoolArguments,
    Pooling,
    choose_winners,
    clear_pool,
    pool_events,
    pool_register,
)
from diffpc_numba.runtime.pool.unpooling import unpooling
from diffpc_numba.runtime.ports import Port, new_port


class PooledProjection(Projection):
    def allocate(self, rows: int) -> None:
        pool, source = self.link.connection.pool, self.source
        assert pool
        window, channels = pool.window, pool.window.channels
        self._window, self._rows = window, rows
        position, tap = np.nonzero(window.table.T != OUTSIDE)
        pixel = window.table[tap, position]
        order, slots = np.argsort(pixel, kind="stable"), channels_last(channels, window.pixels)
        tables = {
            "window_starts": np.searchsorted(position, np.arange(window.positions + 1)),
            "windows": pixel * channels,
            "cover_starts": np.searchsorted(pixel[order], np.arange(window.pixels + 1)),
            "covers": position[order] * channels,
        }
        stride = padded(pool.outputs, LANES)
        self._seen: dict[str, Array] = {
            n: aligned_zeros((rows, stride), np.int32) for n in self.seen
        }
        self._pool = Pooling(
            is_max=pool.has_winners,
            channels=channels,
            positions=window.positions,
            taps=window.taps,
            size=pool.outputs,
            stride=stride + LANES,
            slots=by_place(source, slots),
            places=by_place(slots, source),
            totals=aligned_zeros((rows, padded(len(source), LANES) + LANES), np.int32),
            best=aligned_zeros((rows, stride + LANES), np.int32),
            winners=aligned_zeros((rows, stride + LANES), np.int32),
            scratch=aligned_zeros((THREADS, stride + LANES), np.int32),
            has_winners=aligned_zeros(rows, np.int32),
            is_in_place=np.array_equal(source, slots),
            pooled=new_port(rows, pool.outputs),
            **{name: table.astype(np.int32) for name, table in tables.items()},
        )

    def forgetting(self) -> list[Step]:
        return [Step(clear_pool, self._pool)] if self._pool.get("is_max") else []

    def delivery(
        self, port: Port, accumulator: Accumulator, *, transposed: bool, is_priming: bool
    ) -> list[Step]:
        if transposed:
            back, step = unpooling(self._pool, accumulator, self._rows, self._window.overlap)
            return [self.back.delivery(port, back, transposed=True), step]
        kernel = choose_winners if is_priming and self._pool.get("is_max") else pool_events
        step = Step(kernel, PoolArguments(pool=self._pool, port=port, reporter=accumulator))
        return [step, self.link.delivery(self._pool.get("pooled"), accumulator, transposed=False)]

    def pooling(self, name: str, register: Array, reporter: Accumulator) -> list[Step]:
        out = self._seen[name]
        arguments = PoolArguments(pool=self._pool, reporter=reporter, register=register, out=out)
        return [Step(pool_register, arguments)]

    def pooled(self, name: str, register: Array) -> Array:
        return self._seen[name]

    def winners(self, count: int) -> Winners:
        if not self._pool.get("is_max"):
            return None
        window = self._window
        pixels = self._pool.get("winners")[:count, self.link.source] // window.channels
        taps: Array = pixels.reshape(count, window.channels, 1, -1) == window.table
        return np.asarray(taps.argmax(axis=2))
