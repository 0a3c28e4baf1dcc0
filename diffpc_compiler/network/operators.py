"""The linear maps that connect layers. Each kind is described here and nowhere else.

They act on flat samples, `[N, size]`, of any dtype. Weights have PyTorch's layout.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from diffpc_compiler.network.windows import Window

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Operator(ABC):
    """A subclass is a frozen dataclass. A target that has no code for its kind refuses it."""

    is_matrix: ClassVar[bool] = False
    """Whether each weight joins one input to one output, so that an update is an outer product."""
    input_axis: ClassVar[int] = 1
    """The axis of the weight that counts inputs, along which the parts of a concat share it."""
    groups: int = 1
    """The number of runs of channels that it maps apart from one another."""

    if TYPE_CHECKING:  # a subclass gives each as a field or as a property

        @property
        def inputs(self) -> int: ...

        @property
        def outputs(self) -> int: ...

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """It is empty if there is no weight."""
        return ()

    @property
    @abstractmethod
    def fan_in(self) -> int:
        """The most inputs that one output sums."""

    @property
    @abstractmethod
    def fan_out(self) -> int:
        """The most outputs that one input reaches."""

    @property
    def products(self) -> int:
        """The multiplications for one sample, those in any padding included."""
        return self.outputs * self.fan_in

    @property
    def reuse(self) -> int:
        """How many of those products each weight is in."""
        return self.products // math.prod(self.weight_shape)

    def outputs_first(self, weight: NDArray[Any]) -> NDArray[Any]:
        """The weight with a row for each output or channel of them. It is its own inverse."""
        return weight

    @abstractmethod
    def forward(self, weight: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        """W·x"""

    @abstractmethod
    def transpose(self, weight: NDArray[Any], e: NDArray[Any]) -> NDArray[Any]:
        """Wᵀ·e"""

    def outer(self, e: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        """e·xᵀ summed over the samples, in the shape of the weight, if there is one."""
        raise NotImplementedError


@dataclass(frozen=True)
class Dense(Operator):
    """Every input reaches every output."""

    inputs: int
    outputs: int
    is_matrix = True

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs)

    @property
    def fan_in(self) -> int:
        return self.inputs

    @property
    def fan_out(self) -> int:
        return self.outputs

    def forward(self, weight: NDArray[Any], x: NDArray[Any]) -> Any:
        return x @ weight.T

    def transpose(self, weight: NDArray[Any], e: NDArray[Any]) -> Any:
        return e @ weight

    def outer(self, e: NDArray[Any], x: NDArray[Any]) -> Any:
        return (x.T @ e).T


@dataclass(frozen=True)
class Conv(Operator):
    """A cross-correlation. Each of the `groups` maps its own channels to its own filters."""

    window: Window
    filters: int
    groups: int = 1

    @property
    def inputs(self) -> int:
        return self.window.channels * self.window.pixels

    @property
    def outputs(self) -> int:
        return self.filters * self.window.positions

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.filters, self.window.channels // self.groups, *self.window.kernel)

    @property
    def fan_in(self) -> int:
        return self.window.channels // self.groups * self.window.taps

    @property
    def fan_out(self) -> int:
        return self.filters // self.groups * self.window.overlap

    def forward(self, weight: NDArray[Any], x: NDArray[Any]) -> Any:
        return (self._matrices(weight) @ self._patches(x)).reshape(len(x), -1)

    def transpose(self, weight: NDArray[Any], e: NDArray[Any]) -> NDArray[Any]:
        window, patches = self.window, self._matrices(weight).swapaxes(1, 2) @ self._maps(e)
        return window.scatter(patches.reshape(len(e), window.channels, window.taps, -1))

    def outer(self, e: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        products = self._maps(e) @ self._patches(x).swapaxes(2, 3)
        total: NDArray[Any] = products.sum(axis=0).reshape(self.weight_shape)
        return total

    def _matrices(self, weight: NDArray[Any]) -> NDArray[Any]:
        return weight.reshape(self.groups, -1, self.fan_in)

    def _patches(self, x: NDArray[Any]) -> NDArray[Any]:
        return self.window.gather(x).reshape(len(x), self.groups, self.fan_in, -1)

    def _maps(self, e: NDArray[Any]) -> NDArray[Any]:
        return e.reshape(len(e), self.groups, -1, self.window.positions)


@dataclass(frozen=True)
class ConvTranspose(Operator):
    """The transpose of a convolution, whose `window` therefore slides over this one's output.

    It has that convolution's weight, so its own input `channels` come first, as in PyTorch.
    """

    window: Window
    channels: int
    groups: int = 1
    input_axis = 0
    kind = "conv_transpose"

    @property
    def conv(self) -> Conv:
        return Conv(self.window, self.channels, self.groups)

    @property
    def inputs(self) -> int:
        return self.conv.outputs

    @property
    def outputs(self) -> int:
        return self.conv.inputs

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.conv.weight_shape

    @property
    def fan_in(self) -> int:
        return self.conv.fan_out

    @property
    def fan_out(self) -> int:
        return self.conv.fan_in

    @property
    def products(self) -> int:
        return self.conv.products

    def outputs_first(self, weight: NDArray[Any]) -> NDArray[Any]:
        return swap_channels(weight, self.groups)

    def forward(self, weight: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        return self.conv.transpose(weight, x)

    def transpose(self, weight: NDArray[Any], e: NDArray[Any]) -> Any:
        return self.conv.forward(weight, e)

    def outer(self, e: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        return self.conv.outer(x, e)


def swap_channels(weight: NDArray[Any], groups: int) -> NDArray[Any]:
    """`[a, b / groups, *kernel]` to `[b, a / groups, *kernel]`."""
    blocks = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return blocks.reshape(-1, *blocks.shape[2:])


@dataclass(frozen=True)
class Identity(Operator):
    """Each input reaches the output in its own place. It has no weight."""

    inputs: int
    fan_in = fan_out = 1

    @property
    def outputs(self) -> int:
        return self.inputs

    def forward(self, weight: object, x: NDArray[Any]) -> NDArray[Any]:
        return x

    def transpose(self, weight: object, e: NDArray[Any]) -> NDArray[Any]:
        return e


Winners: TypeAlias = "NDArray[Any] | None"
"""For a max-pool, the tap that each of its outputs follows: `[N, channels, positions]`."""


@dataclass(frozen=True)
class Pool:
    """The sum of each window or, for `max`, its winner. An average is that over `divisor`.

    Winners are chosen at priming and then kept, which makes the pool linear during relaxation.
    """

    kind: Literal["max", "avg"]
    window: Window

    @property
    def outputs(self) -> int:
        return self.window.channels * self.window.positions

    @property
    def has_winners(self) -> bool:
        return self.kind == "max"

    @property
    def divisor(self) -> int:
        """Padding counts towards an average, as it does by default in PyTorch."""
        return self.window.taps if self.kind == "avg" else 1

    def choose(self, x: NDArray[Any]) -> Winners:
        """The first of each window's greatest values. Padding never wins."""
        if not self.has_winners:
            return None
        winners: Winners = self.window.gather(x, x.min() - abs(x.min()) - 1).argmax(2)
        return winners

    def forward(self, x: NDArray[Any], winners: Winners) -> NDArray[Any]:
        pooled: NDArray[Any] = (self.window.gather(x) * self._taken(winners)).sum(axis=2)
        return pooled.reshape(len(x), -1)

    def transpose(self, e: NDArray[Any], winners: Winners) -> NDArray[Any]:
        maps = e.reshape(len(e), self.window.channels, 1, -1)
        return self.window.scatter(maps * self._taken(winners))

    def _taken(self, winners: Winners) -> NDArray[Any]:
        import numpy as np

        taps = np.arange(self.window.taps)[:, None]
        taken: NDArray[Any] = taps >= 0 if winners is None else taps == winners[:, :, None]
        return taken
