"""Making a batch: gathering its samples, augmenting and preparing them, and drawing dropout."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import GAIN_FRACTION, dropout_gain
from diffpc_compiler.native.kernel import Kernel, callable_in_kernels, inline
from diffpc_compiler.native.memory import aligned_zeros
from diffpc_compiler.native.simd import (
    LANES,
    cast,
    load_first,
    maximum,
    minimum,
    per_cache_line,
    prefetch,
    quarters,
    rint,
    splat,
    store_first,
    where,
)
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step, in_parallel, launch
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.standalone.feeding import one_hot
from diffpc_compiler.standalone.noise import mix
from diffpc_compiler.standalone.preparation import BYTE, Preparation

ROWS = 32
callable_in_kernels(mix)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of checked data: see `as_inputs` and `as_targets`."""

    x: NDArray[Any]
    y: NDArray[Any] | None
    rows: NDArray[np.int64]
    keys: NDArray[np.uint64] | None = None
    """Each sample's random key. Without keys there is no augmentation and no dropout."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Batch":
        keys = None if self.keys is None else self.keys[part]
        return Batch(self.x, self.y, self.rows[part], keys)

    def targets(self, outputs: int) -> NDArray[np.float64]:
        assert self.y is not None
        return one_hot(self.y[self.rows], outputs)


class Chosen(Struct):
    """A `Batch`. A kernel writes its sample `tick + row` to a row."""

    rows: Pointer[np.int64]
    keys: Pointer[np.uint64]
    has_keys: int


class Gather(Struct):
    """From uint8 or float32 samples to int32 or, at resolution 0, to float32."""

    chosen: Chosen
    source: Pointer[Any]
    unit: float
    size: int
    height: int
    width: int
    shift: int
    flip: int
    background: float
    scratch: Pointer[np.float32]
    scale: Pointer[np.float32]
    offset: Pointer[np.float32]
    peak: float
    resolution: float
    out: Pointer[Any]
    stride: int


class Dropout(Struct):
    chosen: Chosen
    stream: int
    size: int
    chance: int
    kept: int
    gains: Pointer[np.int32]
    stride: int


class Feeder:
    """Writes a batch's inputs and dropout gains into arrays whose rows are contiguous."""

    def __init__(self, network: Network, preparation: Preparation) -> None:
        shape, size, augment = network.input.shape, network.input.size, network.settings.augment
        height, width = shape[-2:] if len(shape) > 1 else (math.isqrt(size),) * 2
        low, high = network.input_range
        self._network, self._chosen = network, Chosen()
        self._gather = partial(
            Gather,
            chosen=self._chosen,
            size=size,
            height=height,
            width=width,
            shift=augment.shift,
            flip=augment.flip,
            background=min(max(0, low), high),
            scratch=aligned_zeros((THREADS, 2 * size), np.float32),
            scale=preparation.scale,
            offset=preparation.offset,
            peak=preparation.peak,
        )
        self._gatherings: dict[object, tuple[Struct, Step]] = {}

    def choose(self, batch: Batch) -> None:
        """Make this the batch that the steps of `gathering` and `dropping` take."""
        self._chosen.set(rows=batch.rows, has_keys=batch.keys is not None)
        if batch.keys is not None:
            self._chosen.set(keys=batch.keys)

    def gathering(self, x: NDArray[Any], out: NDArray[Any], fraction: int | None) -> Step:
        """A step that writes prepared inputs. Its `source` may be set to others of this type."""
        unit = BYTE if x.dtype == np.uint8 else 1
        return Step(_gather, self._gather(source=x, unit=unit, **_destination(out, fraction)))

    def dropping(self, layer: Layer, out: NDArray[Any]) -> Step:
        """A step that writes each neuron's gain, which is 0 if dropout silences it."""
        dropout = Dropout(
            chosen=self._chosen,
            stream=self._network.layers.index(layer),
            size=layer.size,
            chance=round(layer.dropout * 2**16),
            kept=dropout_gain(layer),
            gains=out,
            stride=out.strides[0] // out.itemsize,
        )
        return Step(_drop, dropout)

    def inputs(self, batch: Batch, out: NDArray[Any], fraction: int | None = None) -> None:
        """Prepared inputs, as float32 or, given `fraction` bits, as int32."""
        if (kind := (batch.x.dtype, out.dtype)) not in self._gatherings:
            step = self.gathering(batch.x, out, fraction)
            self._gatherings[kind] = step.arguments, in_parallel(step, ROWS)
        gather, step = self._gatherings[kind]
        gather.set(source=batch.x, **_destination(out, fraction))
        self.choose(batch)
        launch(step, len(batch), helpers=len(batch) > 1)

    def gains(self, batch: Batch, layer: Layer, out: NDArray[Any]) -> None:
        self.choose(batch)
        launch(in_parallel(self.dropping(layer, out), ROWS), len(batch))


def _destination(out: NDArray[Any], fraction: int | None) -> dict[str, Any]:
    resolution = 0 if fraction is None else 2.0**fraction
    return {"out": out, "stride": out.strides[0] // out.itemsize, "resolution": resolution}


@inline
def _prepare(g: Gather, source: Any, unit: Any, row: int) -> None:
    """`Preparation.apply` for one sample, whose values are `source` times `unit`."""
    for i in range(0, g.size, LANES):
        left = g.size - i
        x = cast(load_first(source, i, left), np.float32) * unit
        x = x * load_first(g.scale, i, left) + load_first(g.offset, i, left)
        x = minimum(maximum(x, -g.peak), g.peak)
        store_first(g.out, row * g.stride + i, rint(x * g.resolution) if g.resolution else x, left)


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


@Kernel
def _gather(g: Gather, start: int, stop: int, tick: int, thread: int) -> None:
    image, rows = g.scratch + 2 * thread * g.size, g.chosen.rows + tick
    for row in range(start, stop):
        source = g.source + rows[row] * g.size
        upcoming = rows[min(row + 2, stop - 1)] * g.size  # shuffled rows defeat the hardware
        for i in range(0, min(g.size, 64 * LANES), per_cache_line(source)):
            prefetch(g.source, upcoming + i)
        if g.chosen.has_keys and (g.shift or g.flip):
            for i in range(0, g.size, LANES):
                values = cast(load_first(source, i, g.size - i), np.float32) * g.unit
                store_first(image, i, values, g.size - i)
            _move(g, image, image + g.size, g.chosen.keys[tick + row])
            _prepare(g, image + g.size, np.float32(1), row)
        else:
            _prepare(g, source, g.unit, row)


@Kernel
def _drop(d: Dropout, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        gains = d.gains + row * d.stride
        if not d.chosen.has_keys:
            for i in range(d.size):
                gains[i] = 1 << GAIN_FRACTION
            continue
        key = mix(d.chosen.keys[tick + row], np.uint64(d.stream))
        for i in range(0, d.size, 4):  # one random word is four draws of 16 bits
            draws = cast(quarters(mix(key, np.uint64(i))), np.int32)
            kept = where(draws >= d.chance, splat(d.kept, np.int32, 4), 0)
            store_first(gains, i, kept, d.size - i)
