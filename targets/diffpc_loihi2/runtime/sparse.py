"""A masked dense connection, as Lava's `Sparse`. It holds only the weights that remain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.runtime import mask_name
from diffpc_loihi2.runtime.lava_api import (
    PySparseModelBitAcc,
    Sparse,
    Var,
    csr_matrix,
    model_type,
    pin,
)
from diffpc_loihi2.runtime.specs import Parameters
from diffpc_loihi2.runtime.synapses import EXACT_WEIGHTS, LavaSynapse


class SparseModel(PySparseModelBitAcc):  # type: ignore[misc]
    """Lava's model, which also takes new `values` for the entries of its first matrix.

    A RefPort cannot write a sparse matrix, and Lava forgets an entry whose weight is 0.
    """

    values = model_type(Var, np.int32)
    _taken = _first = None

    def run_spk(self) -> None:
        if self.values is not self._taken:
            first: Any = self.weights if self._first is None else self._first  # type: ignore[has-type]
            self.weights = csr_matrix(
                (self.values[:-1], first.indices, first.indptr), first.shape, copy=True
            )
            self._first, self._taken, self.weights_set = first, self.values, False
        super().run_spk()


class SparseSynapse(LavaSynapse):
    def _create_process(self, name: str, weights: Parameters) -> Any:
        c = self.connection
        present = self._matrix({c.weight or "": weights[mask_name(c.weight or "")]})
        self._entries = np.nonzero(present)
        values = self.encode(weights)
        matrix = csr_matrix((values[:-1], self._entries), present.shape)
        process = Sparse(name=name, weights=matrix, **EXACT_WEIGHTS)
        self.var = process.values = Var(values.shape, init=values)
        process._post_init()  # or Lava does not know of the new variable
        return pin(process, SparseModel)

    def encode(self, weights: Parameters) -> NDArray[np.int32]:
        """The weights that remain, row by row, and a spare 0, as a variable cannot be empty."""
        return 2 * np.append(self._matrix(weights)[self._entries], 0).astype(np.int32)
