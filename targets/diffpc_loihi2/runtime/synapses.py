"""Synapses: Lava's stock processes, forward or transposed. See also `conv.py` and `sparse.py`.

Every synapse delays by one step. A layer's neurons are flat, in channel, row, column order.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.runtime import Connection
from diffpc_loihi2.runtime.lava_api import (
    AbstractVirtualPort,
    Dense,
    PyDenseModelBitAcc,
    PySparseModelBitAcc,
    SignMode,
    Sparse,
    pin,
    sparse_identity,
)
from diffpc_loihi2.runtime.specs import Parameters

GRADED_BITS = 24
"""A `num_message_bits` that keeps a spike's value. Any positive one does; 0 turns −1 into +1."""
EXACT_WEIGHTS = {"weight_exp": -1, "sign_mode": SignMode.MIXED, "num_message_bits": GRADED_BITS}
"""Options that halve the sum. Weights are stored doubled, as Lava drops their last bit."""
UNCONNECTED = -1


class LavaSynapse(ABC):
    """A stock process, its weight encoding and its wiring. Each kind of operator has a subclass."""

    var: Any = None
    """The process's weight variable, if it has one. `encode` gives its value."""
    dense_size = 0
    """The number of weights, if the process is a `Dense`."""

    def __init__(
        self, name: str, connection: Connection, transposed: bool, weights: Parameters
    ) -> None:
        self.connection, self.transposed = connection, transposed
        self.operator: Any = connection.operator
        self.process = self._create_process(name, weights)

    @abstractmethod
    def _create_process(self, name: str, weights: Parameters) -> Any: ...

    def encode(self, weights: Parameters) -> NDArray[np.int32]:
        """The connection's part of the weights, in the process's layout."""
        raise NotImplementedError("this synapse has no weights")

    def connect(self, source: Any, destination: Any) -> None:
        """Connect the process between two flat ports."""
        neurons = np.arange(source.size)
        neurons = self._arrange(neurons[self.connection.neurons] if self.transposed else neurons)
        spikes = source if neurons.shape == source.shape else GatherPort(source, neurons)
        spikes.connect(self.process.s_in)
        self._flat_output().connect(destination)

    def _matrix(self, weights: Parameters) -> Any:
        """A dense connection's part of the weights, as `[receivers, senders]`."""
        part = self.connection.part(weights)
        return part.T if self.transposed else part

    def _arrange(self, neurons: NDArray[Any]) -> NDArray[Any]:
        """The indices of the sending neurons, in the shape of the process's input."""
        return neurons

    def _flat_output(self) -> Any:
        return self.process.a_out


class DenseSynapse(LavaSynapse):
    def _create_process(self, name: str, weights: Parameters) -> Any:
        process = Dense(name=name, weights=self.encode(weights), **EXACT_WEIGHTS)
        self.var = process.weights
        self.dense_size = self.operator.inputs * self.operator.outputs
        return pin(process, PyDenseModelBitAcc)

    def encode(self, weights: Parameters) -> NDArray[np.int32]:
        return 2 * np.ascontiguousarray(self._matrix(weights), np.int32)


class IdentitySynapse(LavaSynapse):
    def _create_process(self, name: str, weights: object) -> Any:
        doubled = 2 * sparse_identity(self.operator.inputs, np.int32)
        return pin(Sparse(name=name, weights=doubled, **EXACT_WEIGHTS), PySparseModelBitAcc)


class GatherPort(AbstractVirtualPort):  # type: ignore[misc]
    """A virtual port that carries `source[neurons]`, with 0 where an index is `UNCONNECTED`.

    Lava's own `reshape` fails on NumPy 2.4, and it has no port that slices.
    """

    def __init__(self, source: Any, neurons: NDArray[Any]) -> None:
        super().__init__(neurons.shape)
        self.neurons = neurons
        source._connect_forward([self], GatherPort, [None], assert_same_shape=False)

    def get_transform_func_fwd(self) -> Any:
        return lambda values: np.append(values, values.dtype.type(0))[self.neurons]

    def get_transform_func_bwd(self) -> Any:
        raise NotImplementedError("only spikes are routed")
