"""A dense connection."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native.memory import aligned_zeros
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.native.team import THREADS, Step, in_order, in_parallel
from diffpc_compiler.network import Connection
from diffpc_numba.learning.dense_update import copy_operands, new_operand, new_update, sum_update
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.dense.kernels import DenseDelivery, Packing, deliver, pack, repack
from diffpc_numba.runtime.dense.panels import new_panels
from diffpc_numba.runtime.dense.tiled_product import new_tiled_product
from diffpc_numba.runtime.dense.wide_product import new_wide_product
from diffpc_numba.runtime.links import Array, Places, UpdateSteps, WeightedLink, by_place
from diffpc_numba.runtime.ports import MOST_ROWS, Port

FEW_WEIGHTS = 2048
"""So few are not worth sharing among threads."""


class DenseLink(WeightedLink):
    """Its matrices span the whole target, which is flat and so in its own order."""

    def __init__(
        self, connection: Connection, source: Places, target: Places, limit: int, *, both_ways: bool
    ) -> None:
        """`limit` is the largest magnitude of a weight."""
        super().__init__(connection, source, target)
        self._limit = limit
        self._inputs = by_place(source, connection.first_input + np.arange(len(source)))
        self.is_in_order = np.array_equal(self._inputs, np.arange(len(source)))
        """Whether each place of the source has the weight's row of the same number."""
        dtype = np.int8 if limit < 128 else np.int16
        self._forward = new_panels(len(source), len(target), dtype)
        self._backward = new_panels(len(target) if both_ways else 0, len(source), dtype)

    def packing(self, weight: NDArray[Any]) -> Step:
        return self._over_source(Step(pack, self._packing(weight)))

    def repacking(self, weight: NDArray[Any], changed: NDArray[np.uint8]) -> Step:
        """`packing`, for only the inputs that are marked when it runs."""
        packing = self._packing(weight, changed=changed)
        return in_parallel(Step(repack, packing), 64 * LANES, len(self.source))

    def _over_source(self, step: Step) -> Step:
        """A step for all places of the source, `MOST_ROWS` at a time."""
        count = len(self.source)
        is_shared = count * self.connection.operator.outputs > FEW_WEIGHTS
        return in_parallel(in_order([step], MOST_ROWS), MOST_ROWS if is_shared else count, count)

    def _packing(self, weight: NDArray[Any], **more: Any) -> Packing:
        return Packing(
            weights=weight,
            inputs=self._inputs,
            outputs=self.connection.operator.outputs,
            offset=self.connection.offset,
            width=self.connection.neurons.stop,
            forward=self._forward,
            backward=self._backward,
            **more,
        )

    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        matrix = self._backward if transposed else self._forward
        scratch = {"tiled": new_tiled_product(matrix), "wide": new_wide_product(matrix)}
        delivery = DenseDelivery(
            port=port, matrix=matrix, peak=self._limit, accumulator=accumulator, **scratch
        )
        return Step(deliver, delivery)

    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps:
        return self._summing(pre, post, [], out=out, accumulates=accumulates)

    def fused_step(
        self, pre: Array, post: Array, stepping: Callable[[Array], Step], weight: Array
    ) -> UpdateSteps:
        """Sum a few inputs' updates, step their weights and pack them, while all are in cache.

        `stepping` is given the memory that holds each thread's sums. The link must be in order.
        """
        windows = aligned_zeros((THREADS, MOST_ROWS * (len(weight) + 2)), np.float32)
        after = [stepping(windows), Step(pack, self._packing(weight))]
        return self._summing(pre, post, after, out=windows, window=windows.shape[1])

    def _summing(self, pre: Array, post: Array, after: list[Step], **fields: Any) -> UpdateSteps:
        connection = self.connection
        update = new_update(
            new_operand(pre, len(self.source)),
            new_operand(post[:, connection.offset :], connection.operator.outputs),
            inputs=self._inputs,
            **fields,
        )
        each = in_order([Step(sum_update, update), *after])
        summing = self._over_source(each)
        return UpdateSteps(update, [Step(copy_operands, update)], [summing])
