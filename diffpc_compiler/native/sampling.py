"""Kernels that make a batch: they gather, augment and prepare its samples, and draw dropout."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import unit_of
from diffpc_compiler.formats import GAIN_FRACTION, dropout_gain
from diffpc_compiler.native.kernel import Kernel, callable_in_kernels, inline
from diffpc_compiler.native.memory import aligned_zeros
from diffpc_compiler.native.simd import (
    LANES,
    cast,
    load_first,
    per_cache_line,
    prefetch,
    quarters,
    splat,
    store_first,
    where,
)
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.threads import THREADS, Step, in_parallel, launch
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.network.settings import Augment
from diffpc_compiler.runtime import Batch, mix
from diffpc_compiler.runtime.binder import Sampler
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scaling import prepared

ROWS = 32
TURN_BITS = 12
callable_in_kernels(mix)
callable_in_kernels(prepared)


class Selection(Struct):
    """The rows and keys of a `Batch`. Row r of a kernel's output gets sample `tick + r`."""

    rows: Pointer[np.int64]
    keys: Pointer[np.uint64]
    has_keys: int


class Gather(Struct):
    """One input's copy, from uint8 or float32 samples to int32, or to float32 at resolution 0."""

    selection: Selection
    source: Pointer[Any]
    source_stride: int
    first: int
    """The column of `source` at which this input starts."""
    unit: float
    size: int
    height: int
    width: int
    shift: int
    flip: int
    angles: int
    turns: Pointer[np.int64]
    """The cosine and sine of each angle, with `TURN_BITS` fraction bits."""
    background: float
    scratch: Pointer[np.float32]
    scale: Pointer[np.float32]
    offset: Pointer[np.float32]
    peak: float
    resolution: float
    out: Pointer[Any]
    stride: int


class Dropout(Struct):
    selection: Selection
    stream: int
    size: int
    chance: int
    kept: int
    gains: Pointer[np.int32]
    stride: int


class KernelSampler(Sampler):
    """A `Sampler` that augments and drops out a batch that has keys. It needs contiguous rows.

    `gathering` and `dropping` give its steps, for a target to run among its own.
    """

    def __init__(
        self, network: Architecture, preparation: Preparation, augment: Augment | None
    ) -> None:
        super().__init__(network, preparation)
        self._augment, self._selection = augment or Augment(), Selection()
        self._gatherings: dict[object, tuple[Struct, Step]] = {}

    def select(self, batch: Batch) -> None:
        """Make this the batch that the steps take."""
        self._selection.set(rows=batch.rows, has_keys=batch.keys is not None)
        if batch.keys is not None:
            self._selection.set(keys=batch.keys)

    def gathering(
        self, x: NDArray[Any], layer: Layer, out: NDArray[Any], resolution: float
    ) -> Step:
        """A step that writes one input. Its `source` may be set to other arrays of this type."""
        columns, scaling = self.network.columns[layer.name], self.preparation.input
        height, width = layer.shape[-2:] if len(layer.shape) > 1 else (math.isqrt(layer.size),) * 2
        angles = np.radians(np.arange(-self._augment.rotate, self._augment.rotate + 1))
        turns = np.stack([np.cos(angles), np.sin(angles)], axis=1).ravel()
        gather = Gather(
            selection=self._selection,
            source=x,
            source_stride=self.network.input_size,
            first=columns.start,
            unit=unit_of(x),
            size=layer.size,
            height=height,
            width=width,
            shift=self._augment.shift,
            flip=self._augment.flip,
            angles=len(angles),
            turns=np.rint(turns * 2**TURN_BITS).astype(np.int64),
            background=scaling.background,
            scratch=aligned_zeros((THREADS, 2 * layer.size), np.float32),
            scale=scaling.scale[columns],
            offset=scaling.offset[columns],
            peak=scaling.peak,
            resolution=resolution,
            out=out,
            stride=_stride(out),
        )
        return Step(_gather, gather)

    def dropping(self, layer: Layer, out: NDArray[Any]) -> Step:
        """A step that writes each neuron's gain, which is 0 if dropout silences it."""
        dropout = Dropout(
            selection=self._selection,
            stream=self.network.layers.index(layer),
            size=layer.size,
            chance=round(layer.dropout * 2**16),
            kept=dropout_gain(layer),
            gains=out,
            stride=_stride(out),
        )
        return Step(_drop, dropout)

    def inputs(self, batch: Batch, layer: Layer, out: NDArray[Any], resolution: float) -> None:
        """Write one input of the batch to `out`. A resolution of 0 leaves the values as floats."""
        if (kind := (layer.name, batch.x.dtype, out.dtype)) not in self._gatherings:
            step = self.gathering(batch.x, layer, out, resolution)
            self._gatherings[kind] = step.arguments, in_parallel(step, ROWS)
        gather, step = self._gatherings[kind]
        gather.set(source=batch.x, out=out, stride=_stride(out), resolution=resolution)
        self.select(batch)
        launch(step, len(batch), workers=len(batch) > 1)

    def floats(self, batch: Batch) -> NDArray[np.float32]:
        """All the inputs, end to end."""
        x = np.empty((len(batch), self.network.input_size), np.float32)
        for layer in self.network.inputs:
            self.inputs(batch, layer, x[:, self.network.columns[layer.name]], 0)
        return x

    def gains(self, batch: Batch, layer: Layer, out: NDArray[Any]) -> None:
        self.select(batch)
        launch(in_parallel(self.dropping(layer, out), ROWS), len(batch))


def _stride(rows: NDArray[Any]) -> int:
    return rows.strides[0] // rows.itemsize


@inline
def _prepare(g: Gather, source: Any, unit: Any, row: int) -> None:
    """`Scaling.apply` for one sample, whose values are `source` times `unit`."""
    for i in range(0, g.size, LANES):
        left = g.size - i
        x = cast(load_first(source, i, left), np.float32) * unit
        x = prepared(x, load_first(g.scale, i, left), load_first(g.offset, i, left), g.peak)
        store_first(
            g.out, row * g.stride + i, (x * g.resolution).round() if g.resolution else x, left
        )


@inline
def _move(g: Gather, image: Pointer[np.float32], moved: Pointer[np.float32], key: Any) -> None:
    """Mirror the image or not, then shift it, filling what comes into view with background."""
    bits, span = int(np.int64(mix(key, np.uint64(0)) >> np.uint64(1))), 2 * g.shift + 1
    mirrored = g.flip and bits & 1
    down, right = (bits >> 1) % span - g.shift, (bits >> 32) % span - g.shift
    first, last = max(0, right), g.width + min(0, right)
    for i in range(g.size):
        moved[i] = g.background
    for plane in range(0, g.size, g.height * g.width):
        for y in range(max(0, down), g.height + min(0, down)):
            old, new = image + (plane + (y - down) * g.width), moved + (plane + y * g.width)
            if mirrored:
                for x in range(first, last):
                    new[x] = old[g.width - 1 - (x - right)]
            else:
                for x in range(first, last, LANES):
                    store_first(new, x, load_first(old, x - right, last - x), last - x)


@inline
def _turn(g: Gather, image: Pointer[np.float32], turned: Pointer[np.float32], key: Any) -> None:
    """Rotate the image about its centre. Each pixel takes the nearest, found in integers."""
    turn = g.turns + 2 * (int(np.int64(mix(~key, np.uint64(0)) >> np.uint64(1))) % g.angles)
    cos, sin, height, width = turn[0], turn[1], g.height, g.width
    for y in range(height):
        for x in range(width):
            down, right = 2 * y + 1 - height, 2 * x + 1 - width  # in half pixels
            row = cos * down + sin * right + (height << TURN_BITS) >> TURN_BITS + 1
            column = cos * right - sin * down + (width << TURN_BITS) >> TURN_BITS + 1
            is_inside = 0 <= row < height and 0 <= column < width
            for plane in range(0, g.size, height * width):
                value = image[plane + row * width + column] if is_inside else g.background
                turned[plane + y * width + x] = value


@Kernel
def _gather(g: Gather, start: int, stop: int, tick: int, thread: int) -> None:
    image, rows = g.scratch + 2 * thread * g.size, g.selection.rows + tick
    for row in range(start, stop):
        source = g.source + (rows[row] * g.source_stride + g.first)
        # Shuffled rows defeat the hardware's prefetcher.
        upcoming = rows[min(row + 2, stop - 1)] * g.source_stride + g.first
        for i in range(0, min(g.size, 64 * LANES), per_cache_line(source)):
            prefetch(g.source, upcoming + i)
        if g.selection.has_keys and (g.shift or g.flip or g.angles > 1):
            for i in range(0, g.size, LANES):
                values = cast(load_first(source, i, g.size - i), np.float32) * g.unit
                store_first(image, i, values, g.size - i)
            key, old, new = g.selection.keys[tick + row], image, image + g.size
            if g.angles > 1:
                _turn(g, old, new, key)
                old, new = new, old
            _move(g, old, new, key)
            _prepare(g, new, np.float32(1), row)
        else:
            _prepare(g, source, g.unit, row)


@Kernel
def _drop(d: Dropout, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        gains = d.gains + row * d.stride
        if not d.selection.has_keys:
            for i in range(d.size):
                gains[i] = 1 << GAIN_FRACTION
            continue
        key = mix(d.selection.keys[tick + row], np.uint64(d.stream))
        for i in range(0, d.size, 4):  # one random word is four draws of 16 bits
            draws = cast(quarters(mix(key, np.uint64(i))), np.int32)
            kept = where(draws >= d.chance, splat(d.kept, np.int32, 4), 0)
            store_first(gains, i, kept, d.size - i)
