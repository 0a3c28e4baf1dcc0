"""Cutting data into batches, and turning labels into a machine's integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.engines.machine import Integers, Overflow
from diffpc_compiler.formats import Format
from diffpc_compiler.network import Network

MOST_SAMPLES, MOST_NEURONS = 256, 1 << 22


def chunks(network: Network, count: int) -> list[slice]:
    """Slices of `count` samples, few enough in each that a run's memory stays modest."""
    size = max(1, min(MOST_SAMPLES, MOST_NEURONS // sum(layer.size for layer in network.layers)))
    return [slice(start, start + size) for start in range(0, count, size)]


def one_hot(y: NDArray[Any], outputs: int) -> NDArray[np.float64]:
    """Targets `[N, outputs]`, from class numbers or from targets."""
    if y.ndim == 2:
        return y.astype(np.float64)
    targets = np.zeros((len(y), outputs))
    targets[np.arange(len(y)), y] = 1
    return targets


def feed_targets(register: Integers, output: str, y: NDArray[Any], state: Format) -> None:
    """Set the output's register from class numbers or from targets."""
    if y.ndim == 1 and state.limit >> state.fraction:
        register[...] = 0
        register[np.arange(len(y)), y] = 1 << state.fraction
        return
    integers = np.rint(one_hot(y, register.shape[1]) / state.step)
    if np.abs(integers).max() > state.float_limit:
        raise Overflow(output, "y")
    register[...] = integers
