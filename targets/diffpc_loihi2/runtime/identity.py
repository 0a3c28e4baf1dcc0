"""The `Identity` operator, as Lava's `Sparse` with a fixed diagonal."""

from typing import Any

import numpy as np

from diffpc_loihi2.runtime.lava_api import PySparseModelBitAcc, Sparse, pin, sparse_identity
from diffpc_loihi2.runtime.synapses import EXACT_WEIGHTS, LavaSynapse


class IdentitySynapse(LavaSynapse):
    def _create_process(self, name: str, weights: object) -> Any:
        doubled = 2 * sparse_identity(self.operator.inputs, np.int32)
        return pin(Sparse(name=name, weights=doubled, **EXACT_WEIGHTS), PySparseModelBitAcc)
