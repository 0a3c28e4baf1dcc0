"""Biases: laying them out in their register, and summing their update, Σ post."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.memory import aligned_zeros
from diffpc_compiler.native.simd import LANES, cast, load, splat, store
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step
from diffpc_compiler.network import Bias, Layer
from diffpc_numba.runtime.links import Places, UpdateSteps


class BiasUpdate(Struct):
    samples: int
    post: Pointer[np.int32]
    stride: int
    sums: Pointer[np.int64]
    threads: int
    places: Pointer[np.int32]
    channels: int
    repeat: int
    out: Pointer[np.float32]
    factor: float


class BiasPlacing(Struct):
    """The first bias of a layer clears the `size` places of the register."""

    values: Pointer[np.int64]
    register: Pointer[Any]
    size: int
    places: Pointer[np.int32]
    channels: int
    repeat: int


def bias_placing(
    layer: Layer, places: Places, register: Any, values: Mapping[str, Any]
) -> list[Step]:
    placings = (
        BiasPlacing(
            values=values[bias.name],
            register=register,
            size=layer.size * (bias is layer.biases[0]),
            places=places[bias.neurons],
            channels=bias.channels,
            repeat=bias.repeat,
        )
        for bias in layer.biases
    )
    return [Step(_place, placing) for placing in placings]


def bias_summing(bias: Bias, places: Places, post: NDArray[Any], out: NDArray[Any]) -> UpdateSteps:
    stride = post.shape[1]
    update = BiasUpdate(
        post=post,
        stride=stride,
        sums=aligned_zeros((THREADS, stride), np.int64),
        threads=THREADS,
        places=places[bias.neurons],
        channels=bias.channels,
        repeat=bias.repeat,
        out=out,
    )
    return UpdateSteps(update, [Step(_sum_samples, update)], [Step(_sum_channels, update)])


@Kernel
def _place(b: BiasPlacing, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(0, b.size, LANES):
        store(b.register, i, splat(0, np.int32))
    for channel in range(b.channels):
        for k in range(channel * b.repeat, (channel + 1) * b.repeat):
            b.register[b.places[k]] += b.values[channel]


@Kernel
def _sum_samples(u: BiasUpdate, start: int, stop: int, tick: int, thread: int) -> None:
    """Each thread sums the samples that it has just relaxed, which are in its cache."""
    sums = u.sums + thread * u.stride
    for i in range(0, u.stride, LANES):
        total = load(sums, i)
        for row in range(start, stop):
            total += cast(load(u.post, row * u.stride + i), np.int64)
        store(sums, i, total)


@Kernel
def _sum_channels(u: BiasUpdate, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(0, u.stride, LANES):
        for other in range(u.stride, u.threads * u.stride, u.stride):
            store(u.sums, i, load(u.sums, i) + load(u.sums, other + i))
            store(u.sums, other + i, splat(0, np.int64))
    for channel in range(u.channels):
        total = 0
        for k in range(channel * u.repeat, (channel + 1) * u.repeat):
            total += u.sums[u.places[k]]
        u.out[channel] = np.float32(total) * u.factor
    for i in range(0, u.stride, LANES):
        store(u.sums, i, splat(0, np.int64))
