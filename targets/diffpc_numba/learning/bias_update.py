"""A bias's update, Σ post over samples and over the neurons that share it."""

import numpy as np

from diffpc_compiler.native import THREADS, Kernel, Pointer, Step, Struct, aligned_zeros
from diffpc_compiler.native.simd import LANES, cast, load, splat, store
from diffpc_compiler.runtime import Bias
from diffpc_numba.learning.updates import UpdateSteps, destination
from diffpc_numba.runtime.links import Array, Places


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
    totals: Pointer[np.int64]
    is_exact: int
    factor: float


def bias_summing(bias: Bias, places: Places, post: Array, out: Array) -> UpdateSteps:
    stride = post.shape[1]
    update = BiasUpdate(
        post=post,
        stride=stride,
        sums=aligned_zeros((THREADS, stride), np.int64),
        threads=THREADS,
        places=places[bias.neurons],
        channels=bias.channels,
        repeat=bias.repeat,
        **destination(out),
    )
    return UpdateSteps(update, [Step(_sum_samples, update)], [Step(_sum_channels, update)])


@Kernel
def _sum_samples(u: BiasUpdate, start: int, stop: int, tick: int, thread: int) -> None:
    """Sum `post` per thread, as the samples that a thread has just relaxed are in its cache."""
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
        if u.is_exact:
            u.totals[channel] += total
        else:
            u.out[channel] = np.float32(total) * u.factor
    for i in range(0, u.stride, LANES):
        store(u.sums, i, splat(0, np.int64))
