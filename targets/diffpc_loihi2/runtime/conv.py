"""Convolutions and their transposes, as Lava's `Conv`, whose axes are width, height, channel.

The transpose is a convolution too: of its input, upsampled by the stride and padded.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_loihi2.runtime.lava_api import Conv, LavaPyType, PyConvModelFixed, lava_conv, pin
from diffpc_loihi2.runtime.specs import Parameters
from diffpc_loihi2.runtime.synapses import GRADED_BITS, UNCONNECTED, GatherPort, LavaSynapse


class ConvModel(PyConvModelFixed):  # type: ignore[misc]
    """Lava's model with 32-bit geometry, and no wrapping, so that the layer sees an overflow."""

    kernel_size = stride = padding = dilation = groups = LavaPyType(np.ndarray, np.int32)
    a_buf: Any = PyConvModelFixed.a_buf

    def run_spk(self) -> None:
        """Lava's step, but it skips a silent input, as a frozen base has throughout relaxation."""
        self.a_out.send(self.a_buf)
        spikes, geometry = self.s_in.recv(), (self.kernel_size, self.stride, self.padding)
        if spikes.any():
            self.a_buf = lava_conv(spikes, self.weight, *geometry, self.dilation, self.groups[0])
        else:
            self.a_buf = np.zeros_like(self.a_buf)


class ConvSynapse(LavaSynapse):
    @property
    def conv(self) -> Any:
        return self.operator

    @property
    def is_backward(self) -> bool:
        """Whether it computes the transpose of `conv`."""
        return self.transposed

    def _create_process(self, name: str, weights: Parameters) -> Any:
        window = self.conv.window
        shape, stride, padding = window.shape, window.stride, window.padding
        if self.is_backward:
            shape, stride, padding = self._upsampled_shape(), (1, 1), (0, 0)
        process = Conv(
            name=name,
            weight=self.encode(weights),
            input_shape=(*_width_first(shape[1:], 1), shape[0]),
            stride=_width_first(stride, 1),
            padding=_width_first(padding, 0),
            groups=self.conv.groups,
            num_message_bits=GRADED_BITS,
        )
        self.var = process.weight
        return pin(process, ConvModel)

    def encode(self, weights: Parameters) -> NDArray[np.int32]:
        part = self.connection.part(weights).astype(np.int32)
        kernels = part.reshape(*part.shape[:2], -1, part.shape[-1])
        if self.is_backward:  # a true convolution, which is what Lava computes
            grouped = kernels.reshape(self.conv.groups, -1, *kernels.shape[1:]).swapaxes(1, 2)
            kernels = grouped.reshape(-1, *grouped.shape[2:])
        else:
            kernels = kernels[:, :, ::-1, ::-1]
        return np.ascontiguousarray(kernels.transpose(0, 3, 2, 1))

    def _arrange(self, neurons: NDArray[Any]) -> NDArray[Any]:
        maps = self._upsample(neurons) if self.is_backward else neurons
        return maps.reshape(self.process.s_in.shape[::-1]).T

    def _flat_output(self) -> Any:
        port = self.process.a_out
        return GatherPort(port, np.arange(port.size).reshape(port.shape).T.ravel())

    def _upsample(self, neurons: NDArray[Any]) -> NDArray[Any]:
        """Put each neuron at the last pixel of its window, leaving gaps where the stride skips."""
        window, result = self.conv.window, np.full(self._upsampled_shape(), UNCONNECTED)
        axes = zip(window.grid, window.stride, window.padding, window.kernel, strict=True)
        places = [np.arange(count) * step - pad + kernel - 1 for count, step, pad, kernel in axes]
        inside = [(p >= 0) & (p < side) for p, side in zip(places, result.shape[1:], strict=True)]
        kept = [p[chosen] for p, chosen in zip(places, inside, strict=True)]
        filters = np.arange(self.conv.filters)
        maps = neurons.reshape(self.conv.filters, *window.grid)
        result[np.ix_(filters, *kept)] = maps[np.ix_(filters, *inside)]
        return result

    def _upsampled_shape(self) -> tuple[int, ...]:
        """The shape whose unpadded convolution has the shape of `conv`'s input."""
        sides = zip(self.conv.window.shape[1:], self.conv.window.kernel, strict=True)
        return (self.conv.filters, *(side + kernel - 1 for side, kernel in sides))


class ConvTransposeSynapse(ConvSynapse):
    """The opposite synapse of the convolution that it transposes."""

    @property
    def conv(self) -> Any:
        return self.operator.conv

    @property
    def is_backward(self) -> bool:
        return not self.transposed


def _width_first(axes: tuple[int, ...], missing: int) -> tuple[int, ...]:
    """The spatial axes in Lava's order. A 1-D signal becomes an image of one row."""
    return (*axes[::-1], missing)[:2]
