"""Each kind of connection as one of Lava's stock synapses, forward or transposed.

All of them delay by one step. A layer's neurons are flat, in channel, row, column order.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.machine import Integers
from diffpc_compiler.network import Connection
from diffpc_compiler.operators import Conv as ConvOperator
from diffpc_compiler.operators import Identity
from diffpc_loihi2.runtime.lava_api import (
    AbstractVirtualPort,
    Conv,
    Dense,
    LavaPyType,
    PyConvModelFixed,
    PyDenseModelBitAcc,
    PySparseModelBitAcc,
    SignMode,
    Sparse,
    pin,
    sparse_identity,
)

GRADED_BITS = 24
"""With any positive `num_message_bits` a spike keeps its value. With 0, −1 arrives as +1."""
EXACT_WEIGHTS = {"weight_exp": -1, "sign_mode": SignMode.MIXED, "num_message_bits": GRADED_BITS}
"""Mixed-sign weights lose their last bit, so they are stored doubled and the sum is halved."""
UNCONNECTED = -1


class GatherPort(AbstractVirtualPort):  # type: ignore[misc]
    """Fixed wiring: for each of its places, the neuron that feeds it, or `UNCONNECTED`.

    Lava's own `reshape` fails on NumPy 2.4, and it has no port that slices.
    """

    def __init__(self, source: Any, neurons: NDArray[Any]) -> None:
        super().__init__(neurons.shape)
        self.neurons = neurons
        source._connect_forward([self], GatherPort, [None], assert_same_shape=False)

    def get_transform_func_fwd(self) -> Any:
        return partial(_gather, self.neurons)

    def get_transform_func_bwd(self) -> Any:
        raise NotImplementedError("only spikes are routed")


def _gather(neurons: NDArray[Any], values: NDArray[Any]) -> Any:
    return np.append(values, values.dtype.type(0))[neurons]


class ConvModel(PyConvModelFixed):  # type: ignore[misc]
    """Lava's model, with room for long sides, and with an overflow left for the layer to see."""

    kernel_size = stride = padding = dilation = groups = LavaPyType(np.ndarray, np.int32)

    def clamp_precision(self, x: NDArray[Any]) -> NDArray[Any]:
        return x


class LavaSynapse:
    """A stock process, with the wiring on both sides of it."""

    def __init__(
        self, name: str, connection: Connection, transposed: bool, weights: Mapping[str, Integers]
    ) -> None:
        self.connection, self.transposed = connection, transposed
        operator = connection.operator
        self.weights: Any = None
        """The process's variable that `encode` gives the value of, if it has weights."""
        self.dense_size = 0
        if isinstance(operator, Identity):
            twos = 2 * sparse_identity(operator.inputs, np.int32)
            self.process = pin(
                Sparse(name=name, weights=twos, **EXACT_WEIGHTS), PySparseModelBitAcc
            )
        elif isinstance(operator, ConvOperator):
            self.process = pin(self._conv(name, operator, self.encode(weights)), ConvModel)
            self.weights = self.process.weight
        else:
            dense = Dense(name=name, weights=self.encode(weights), **EXACT_WEIGHTS)
            self.process, self.weights = pin(dense, PyDenseModelBitAcc), dense.weights
            self.dense_size = operator.inputs * operator.outputs

    def encode(self, weights: Mapping[str, Integers]) -> NDArray[np.int32]:
        """Its part of the weights, in Lava's layout."""
        part: NDArray[np.int32] = self.connection.part(weights).astype(np.int32)
        operator = self.connection.operator
        if not isinstance(operator, ConvOperator):
            return np.ascontiguousarray(2 * (part.T if self.transposed else part))
        kernels = part.reshape(*part.shape[:2], -1, part.shape[-1])
        if self.transposed:  # a true convolution, which is what Lava computes
            grouped = kernels.reshape(operator.groups, -1, *kernels.shape[1:]).swapaxes(1, 2)
            kernels = grouped.reshape(-1, *grouped.shape[2:])
        else:
            kernels = kernels[:, :, ::-1, ::-1]
        return np.ascontiguousarray(kernels.transpose(0, 3, 2, 1))

    def connect(self, source: Any, destination: Any) -> None:
        """Connect it between two flat ports."""
        neurons, operator = np.arange(source.size), self.connection.operator
        if self.transposed:
            neurons = neurons[self.connection.neurons]
        result = self.process.a_out
        if isinstance(operator, ConvOperator):
            maps = self._spread(operator, neurons) if self.transposed else neurons
            neurons = maps.reshape(self.process.s_in.shape[::-1]).T
            result = GatherPort(result, np.arange(result.size).reshape(result.shape).T.ravel())
        spikes = source if neurons.shape == source.shape else GatherPort(source, neurons)
        spikes.connect(self.process.s_in)
        result.connect(destination)

    def _conv(self, name: str, operator: ConvOperator, weight: NDArray[np.int32]) -> Any:
        window = operator.window
        shape, stride, padding = window.shape, window.stride, window.padding
        if self.transposed:
            shape, stride, padding = _canvas(operator), (1, 1), (0, 0)
        return Conv(
            name=name,
            weight=weight,
            input_shape=(*_width_first(shape[1:], 1), shape[0]),
            stride=_width_first(stride, 1),
            padding=_width_first(padding, 0),
            groups=operator.groups,
            num_message_bits=GRADED_BITS,
        )

    @staticmethod
    def _spread(operator: ConvOperator, errors: NDArray[Any]) -> NDArray[Any]:
        """Each error at the last pixel of its window, with gaps where the stride skipped."""
        window, canvas = operator.window, np.full(_canvas(operator), UNCONNECTED)
        axes = zip(window.grid, window.stride, window.padding, window.kernel, strict=True)
        places = [np.arange(count) * step - pad + kernel - 1 for count, step, pad, kernel in axes]
        inside = [(p >= 0) & (p < side) for p, side in zip(places, canvas.shape[1:], strict=True)]
        kept = [p[chosen] for p, chosen in zip(places, inside, strict=True)]
        filters = np.arange(operator.filters)
        maps = errors.reshape(operator.filters, *window.grid)
        canvas[np.ix_(filters, *kept)] = maps[np.ix_(filters, *inside)]
        return canvas


def _canvas(operator: ConvOperator) -> tuple[int, ...]:
    """The shape whose unpadded convolution has the shape of the operator's input."""
    sides = zip(operator.window.shape[1:], operator.window.kernel, strict=True)
    return (operator.filters, *(side + kernel - 1 for side, kernel in sides))


def _width_first(axes: tuple[int, ...], missing: int) -> tuple[int, ...]:
    """Lava's order of the two axes. A signal is an image of one row."""
    return (*axes[::-1], missing)[:2]
