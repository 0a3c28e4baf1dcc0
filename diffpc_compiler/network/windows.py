"""The geometry that convolution and pooling share: a window that slides over an image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from diffpc_compiler.support.caching import cached_property

if TYPE_CHECKING:  # `diffpc check` needs only shapes, and NumPy is slow to import
    from numpy.typing import NDArray

OUTSIDE = -1


@dataclass(frozen=True)
class Window:
    """It slides over `shape`, which is channels and then one or two axes, as in PyTorch."""

    shape: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]

    @classmethod
    def making(
        cls,
        channels: int,
        grid: tuple[int, ...],
        kernel: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        remainder: tuple[int, ...],
    ) -> Window:
        """The window that has this `grid` and `remainder`, which must be less than its stride."""
        axes = zip(grid, kernel, stride, padding, remainder, strict=True)
        sides = (
            (count - 1) * step + taps - 2 * pad + left for count, taps, step, pad, left in axes
        )
        return cls((channels, *sides), kernel, stride, padding)

    @cached_property
    def channels(self) -> int:
        return self.shape[0]

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The number of positions along each axis. A remainder too short for a step is left."""
        axes = zip(self.shape[1:], self.kernel, self.stride, self.padding, strict=True)
        return tuple((size + 2 * pad - kernel) // step + 1 for size, kernel, step, pad in axes)

    @property
    def remainder(self) -> tuple[int, ...]:
        """What is left along each axis, which a transposed convolution calls output padding."""
        axes = zip(self.shape[1:], self.kernel, self.stride, self.padding, strict=True)
        return tuple((size + 2 * pad - kernel) % step for size, kernel, step, pad in axes)

    @cached_property
    def pixels(self) -> int:
        return math.prod(self.shape[1:])

    @cached_property
    def positions(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @cached_property
    def overlap(self) -> int:
        """The most positions that can see one pixel."""
        axes = zip(self.kernel, self.stride, self.grid, strict=True)
        return math.prod(min(-(-kernel // step), count) for kernel, step, count in axes)

    @cached_property
    def table(self) -> NDArray[Any]:
        """`[taps, positions]`: the pixel that each tap sees, or `OUTSIDE` in the padding."""
        import numpy as np

        pixels = np.arange(self.pixels).reshape(self.shape[1:])
        padded = np.pad(pixels, [(pad, pad) for pad in self.padding], constant_values=OUTSIDE)
        views = np.lib.stride_tricks.sliding_window_view(padded, self.kernel)
        chosen = views[tuple(slice(None, None, step) for step in self.stride)]
        return chosen.reshape(self.positions, self.taps).T.copy()

    def gather(self, x: NDArray[Any], outside: Any = 0) -> NDArray[Any]:
        """`[N, size]` to `[N, channels, taps, positions]`."""
        import numpy as np

        planes = x.reshape(len(x), self.channels, -1)
        if any(self.padding):
            planes = np.concatenate([planes, np.full_like(planes[..., :1], outside)], axis=2)
        return planes.take(self.table, axis=2, mode="wrap")  # which is quicker than checking

    def scatter(self, patches: NDArray[Any]) -> NDArray[Any]:
        """The transpose of `gather`."""
        import numpy as np

        planes = np.zeros((self.pixels + 1, len(patches), self.channels), patches.dtype)
        for tap, pixels in enumerate(self.table):
            planes[pixels] += patches[:, :, tap].transpose(2, 0, 1)
        return planes[:OUTSIDE].transpose(1, 2, 0).reshape(len(patches), -1)
