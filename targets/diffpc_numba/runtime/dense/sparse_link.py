"""The sparse link: a dense link that also lists the weights that a mask leaves."""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.native import Step, padded, table_of
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.runtime import mask_name
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.dense.link import DenseLink
from diffpc_numba.runtime.dense.sparse_product import (
    SparseDelivery,
    deliver_sparse,
    list_weights,
    new_sparse_matrix,
    outdate,
)
from diffpc_numba.runtime.links import Array
from diffpc_numba.runtime.ports import Port


class SparseLink(DenseLink):
    """It keeps the dense panels, and each tile of samples takes whichever product is cheaper."""

    wants_whole_tiles = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._is_listed = False
        self._lists = {
            transposed: new_sparse_matrix() for transposed in (False, True)[: 1 + self.both_ways]
        }

    def packing(self, weights: Mapping[str, Array]) -> list[Step]:
        c = self.connection
        mask = weights.get(mask_name(c.weight or ""))  # a synapse's own weight has none
        if mask is not None and not self._is_listed:  # a machine's masks never change
            shape = padded(len(self.target), LANES), padded(len(self.source), LANES)
            present = np.zeros(shape, bool)
            present[c.neurons, : len(self.source)] = mask[:, self.inputs]
            for transposed, matrix in self._lists.items():
                list_weights(matrix, present.T if transposed else present)
            self._is_listed = True
        return super().packing(weights)

    def after_packing(self) -> list[Step]:
        return [Step(outdate, matrix) for matrix in self._lists.values()]

    def delivery(self, port: Port, accumulator: Accumulator, *, transposed: bool) -> Step:
        dense = super().delivery(port, accumulator, transposed=transposed)
        fields = {"matrix": self._lists[transposed], "fallback": table_of([dense])}
        return Step(deliver_sparse, SparseDelivery(dense=dense.arguments, **fields))
