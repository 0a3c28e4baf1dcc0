"""The dense link: W and Wᵀ packed as panels, and the steps that deliver events through them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffpc_compiler.native import Step, in_order, in_parallel
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.dense.kernels import DenseDelivery, Packing, deliver, pack
from diffpc_numba.runtime.dense.panels import new_panels
from diffpc_numba.runtime.dense.tiled_product import new_tiled_product
from diffpc_numba.runtime.dense.wide_product import new_wide
from diffpc_numba.runtime.links import Array, Link, by_place
from diffpc_numba.runtime.ports import MOST_ROWS, Port

FEW_WEIGHTS = 2048
"""A matrix with no more weights than this is packed by one thread, as sharing costs more."""


class DenseLink(Link):
    """A dense operator. Its matrices span the whole target, which is flat and never reordered."""

    def __post_init__(self) -> None:
        source, target, connection = self.source, self.target, self.connection
        self.inputs = by_place(source, connection.first_input + np.arange(len(source)))
        """The row of the weight for each place of the source."""
        dtype = np.int8 if self.weight_limit < 128 else np.int16
        self._forward = new_panels(len(source), len(target), dtype)
        self._backward = new_panels(len(target) if self.both_ways else 0, len(source), dtype)

    def packing(self, weights: Mapping[str, Array]) -> list[Step]:
        arguments = self.packing_arguments(weights[self.connection.weight or ""])
        return [self.over_source(Step(pack, arguments)), *self.after_packing()]

    def after_packing(self) -> list[Step]:
        """Steps that must follow any change to the panels."""
        return []

    def over_source(self, step: Step) -> Step:
        """The step, run in parallel over all places of the source, `MOST_ROWS` at a time."""
        count = len(self.source)
        is_shared = count * self.connection.operator.outputs > FEW_WEIGHTS
        return in_parallel(in_order([step], MOST_ROWS), MOST_ROWS if is_shared else count, count)

    def packing_arguments(self, weight: Array, **more: Any) -> Packing:
        return Packing(
            weights=weight,
            inputs=self.inputs,
            outputs=self.connection.operator.outputs,
            offset=self.connection.offset,
            width=self.connection.neurons.stop,
            forward=self._forward,
            backward=self._backward,
            **more,
        )

    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        matrix = self._backward if transposed else self._forward
        scratch = {"tiled": new_tiled_product(matrix), "wide": new_wide(matrix)}
        delivery = DenseDelivery(
            port=port, matrix=matrix, peak=self.weight_limit, accumulator=accumulator, **scratch
        )
        return Step(deliver, delivery)
