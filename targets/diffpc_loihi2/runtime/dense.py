"""The `Dense` operator, as Lava's `Dense`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.machine import Integers
from diffpc_loihi2.runtime.lava_api import Dense, PyDenseModelBitAcc, pin
from diffpc_loihi2.runtime.synapses import EXACT_WEIGHTS, LavaSynapse


class DenseSynapse(LavaSynapse):
    def _create_process(self, name: str, weights: Mapping[str, Integers]) -> Any:
        process = Dense(name=name, weights=self.encode(weights), **EXACT_WEIGHTS)
        self.weights = process.weights
        self.dense_size = self.operator.inputs * self.operator.outputs
        return pin(process, PyDenseModelBitAcc)

    def encode(self, weights: Mapping[str, Integers]) -> NDArray[np.int32]:
        part = self.connection.part(weights).astype(np.int32)
        return np.ascontiguousarray(2 * (part.T if self.transposed else part))
