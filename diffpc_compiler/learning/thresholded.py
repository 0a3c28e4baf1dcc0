"""Thresholded SGD, the optimiser of streams, which skips any step smaller than a threshold.

A step is plain gradient descent, ΔW = rate · e · φ(x)ᵀ. Momentum or weight decay would touch
every weight on every frame.
"""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.optimizer import Optimizer, OuterProduct
from diffpc_compiler.backend.tensors import LARGEST, Tensors
from diffpc_compiler.formats import Format
from diffpc_compiler.formats.weights import FEW_BITS
from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    aligned_zeros,
    in_order,
    in_parallel,
    inline,
    launch,
    padded,
)
from diffpc_compiler.native.simd import (
    LANES,
    Vector,
    any_of,
    cast,
    cast_for,
    load,
    load_first,
    maximum,
    splat,
    store,
    store_first,
    to_fixed,
    total,
    where,
)
from diffpc_compiler.network import Network
from diffpc_compiler.support.caching import cached_property

ROWS = 1024
"""A thread takes this many of a weight's inputs at a time."""
UPDATES, OUTGROWN, CHANGED = range(3)
COUNTERS = 16
"""Each thread's counters have cache lines of their own."""


class Outer(Struct):
    """master += post · preᵀ, with a row for each input. Without a `resolution`, no integers."""

    master: Pointer[np.float32]
    outputs: int
    pre: Pointer[np.float32]
    post: Pointer[np.float32]
    threshold: float
    ceiling: float
    counters: Pointer[np.int64]
    counters_stride: int
    integers: Pointer[Any]
    resolution: float
    limit: float
    is_masked: int
    mask: Pointer[np.float32]
    probe: Pointer[np.int64]
    drive: Pointer[np.int64]
    drive_stride: int
    changed: Pointer[np.uint8]


class TensorStep:
    """One tensor's step, post · preᵀ. Unless it is a matrix, `pre` is [1] and `post` the step."""

    def __init__(self, master: NDArray[Any], inputs: int) -> None:
        outputs = master.size // inputs
        self.pre, self.post = (
            np.ones(inputs, np.float32),
            aligned_zeros(padded(outputs, LANES), np.float32)[:outputs],
        )
        self.changed = np.zeros(inputs, np.uint8)
        """For each input, whether the last step changed any of its integers."""
        self.probe = np.ones(inputs, np.int64)
        """The vector by which `drive_into` multiplies the change in the integers."""
        self.fields = {
            "master": master,
            "outputs": outputs,
            "pre": self.pre,
            "post": self.post,
            "ceiling": LARGEST,
            "integers": np.zeros(0, np.int16),
            "probe": self.probe,
            "drive": np.zeros((1, 0), np.int64),
            "changed": self.changed,
        }

    def drive_into(self, rows: NDArray[np.int64]) -> None:
        """Have each step add Δintegers · `probe` to `rows`. Call it before `round_into`.

        Threads share a matrix, and each adds to a row of its own. `LANES` more columns must follow.
        """
        self.fields |= {"drive": rows, "drive_stride": rows.strides[0] // rows.itemsize}


class ThresholdedSGD(Optimizer):
    """SGD on one sample. `updates`, `changed` and `has_outgrown` describe the last step."""

    def __init__(self, network: Network, parameters: Tensors, threshold: float) -> None:
        super().__init__(network.settings.learn)
        self._parameters, self._threshold = parameters, threshold
        matrices = {
            c.weight: c
            for c in network.connections
            if c.weight and c.operator.is_matrix and not network.is_shared(c)
            if c.weight not in network.frozen
        }
        self.tensors = {
            name: TensorStep(values, values.shape[1] if name in matrices else 1)
            for name, values in parameters.items()
            if name not in network.frozen
        }
        self.products = {
            c: OuterProduct(self.tensors[n].pre, self.tensors[n].post) for n, c in matrices.items()
        }
        self.gradients = {
            name: tensor.post.reshape(parameters[name].shape, order="F")
            for name, tensor in self.tensors.items()
            if name not in matrices
        }
        self._counters = aligned_zeros((THREADS, max(1, len(self.tensors)), COUNTERS), np.int64)
        self.updates = 0
        """The number of master weights that changed."""
        self.changed: list[str] = []
        """The tensors whose integers changed."""
        self.has_outgrown = False
        """Whether a weight left the range of its format."""

    def gain(self, rate: float) -> float:
        return rate

    def round_into(self, integers: Tensors, formats: Mapping[str, Format], masks: Tensors) -> None:
        for name, tensor in self.tensors.items():
            format, values = formats[name], self._parameters[name]
            ceiling = (format.limit + 0.5) * format.step
            if format.bits <= FEW_BITS:  # whose formats clip the largest weights on purpose
                ceiling = max(ceiling, 2 * float(values.max()), -2 * float(values.min()))
            tensor.fields |= {"integers": integers[name], "ceiling": ceiling}
            tensor.fields |= {"resolution": 1 / format.step, "limit": format.float_limit}
            tensor.fields |= {"is_masked": 1, "mask": masks[name]} if name in masks else {}
        vars(self).pop("_step", None)

    def step(self, rate: float) -> None:
        self._counters.fill(0)
        launch(self._step)
        self.steps += 1
        counts = np.add.reduce(self._counters[..., : CHANGED + 1]).T.tolist()
        self.updates, self.has_outgrown = sum(counts[UPDATES]), any(counts[OUTGROWN])
        self.changed = list(compress(self.tensors, counts[CHANGED]))

    @cached_property
    def _step(self) -> Step:
        shared = {"threshold": self._threshold, "counters_stride": self._counters[0].size}
        steps = [
            in_parallel(
                Step(_add_outer, Outer(**t.fields, **shared, counters=own)), ROWS, len(t.pre)
            )
            for t, own in zip(self.tensors.values(), self._counters[0], strict=False)
        ]
        return in_order(steps)


@Kernel
def _add_outer(o: Outer, start: int, stop: int, tick: int, thread: int) -> None:
    drive, counters = o.drive + thread * o.drive_stride, o.counters + thread * o.counters_stride
    peak, updates, outgrown = splat(0, np.float32), splat(0, np.int32), splat(0, np.int32)
    for column in range(0, o.outputs, LANES):
        peak = maximum(peak, abs(load(o.post, column)))
    for row in range(start, stop):
        pre, o.changed[row] = o.pre[row], 0
        if not any_of(peak * abs(pre) > o.threshold):  # so this row is never read
            continue
        for column in range(0, o.outputs, LANES):
            step = load(o.post, column) * pre
            large = abs(step) > o.threshold
            if not any_of(large):
                continue
            at, left = row * o.outputs + column, o.outputs - column
            factor = load_first(o.mask, at, left) if o.is_masked else splat(1, np.float32)
            large &= factor != 0
            weight = load_first(o.master, at, left)
            weight = where(large, weight + step, where(factor != 0, weight, 0))
            store_first(o.master, at, weight, left)
            updates += large
            outgrown += large & (abs(weight) >= o.ceiling)
            if o.resolution and _round(o, weight * factor, at, left, drive + column, o.probe[row]):
                o.changed[row] = 1
                counters[CHANGED] = 1
    counters[UPDATES] += total(updates)
    counters[OUTGROWN] += total(outgrown)


@inline
def _round(o: Outer, weight: Vector, at: int, left: int, drive: Any, probe: int) -> bool:
    """Bring a vector of integers up to date, and say whether any changed."""
    wanted = to_fixed(weight, o.resolution, o.limit)
    old, new = load_first(o.integers, at, left), cast_for(wanted, o.integers)
    if not any_of(old != new):
        return False
    store_first(o.integers, at, new, left)
    store(drive, 0, load(drive, 0) + (cast(new, np.int64) - cast(old, np.int64)) * probe)
    return True
