"""Weight updates that skip whatever is smaller than a threshold.

A step is plain gradient descent, ΔW = rate · e · φ(x)ᵀ. Momentum or weight decay would touch
every weight on every frame.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Format
from diffpc_compiler.native.kernel import Kernel, inline
from diffpc_compiler.native.memory import aligned_zeros, padded
from diffpc_compiler.native.simd import (
    LANES,
    Vector,
    any_of,
    cast,
    cast_for,
    load,
    load_first,
    maximum,
    minimum,
    rint,
    splat,
    store,
    store_first,
    total,
    where,
)
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step, in_order, in_parallel, launch
from diffpc_compiler.network import Connection, Network
from diffpc_compiler.operators import Dense
from diffpc_compiler.training.parameters import LARGEST, Tensors

ROWS = 1024
"""A thread takes this many of a weight's inputs at a time."""
UPDATES, OUTGROWN, CHANGED = range(3)
COUNTERS = 16
"""Each thread's counters have cache lines of their own."""


class Applied(NamedTuple):
    updates: int
    """The number of master weights that changed."""
    changed: list[str]
    """The tensors whose integers changed."""
    outgrown: bool
    """Whether a weight reached its ceiling."""


class Outer(Struct):
    """master += post · preᵀ, with a row for each input. Without a `resolution`, no integers."""

    master: Pointer[np.float32]
    outputs: int
    pre: Pointer[Any]
    post: Pointer[np.float32]
    threshold: float
    ceiling: float
    counters: Pointer[np.int64]
    counters_stride: int
    integers: Pointer[Any]
    resolution: float
    limit: float
    drive: Pointer[np.int64]
    drive_stride: int
    changed: Pointer[np.uint8]


class Update:
    """One tensor's step, post · preᵀ. A step that is no outer product has the one `pre`, 1."""

    def __init__(self, master: NDArray[Any], integers: NDArray[Any] | None, inputs: int) -> None:
        outputs = master.size // inputs
        stride = padded(outputs, LANES)
        self.pre = np.ones(inputs, np.float32 if integers is None else np.int64)
        self.post = aligned_zeros(stride, np.float32)[:outputs]
        self.changed = np.zeros(inputs, np.uint8)
        """For each input, whether the last step changed any of its integers."""
        self.drives = aligned_zeros((THREADS if inputs > ROWS else 1, stride), np.int64)
        """Its rows sum to Δintegers · pre, over the steps since it was last zeroed."""
        self.outer = Outer(
            master=master,
            outputs=outputs,
            pre=self.pre,
            post=self.post,
            ceiling=LARGEST,
            integers=np.zeros(0, np.int16) if integers is None else integers,
            drive=self.drives,
            drive_stride=stride,
            changed=self.changed,
        )

    def round_to(self, format: Format, ceiling: float) -> None:
        """Keep the integers in this format, and tell of any weight that reaches the ceiling."""
        self.outer.set(resolution=1 / format.step, limit=format.float_limit, ceiling=ceiling)


class Updates:
    """The steps of all of a network's tensors. Fill in `steps` and `products`, then `apply`."""

    def __init__(
        self, network: Network, threshold: float, master: Tensors, integers: Tensors | None = None
    ) -> None:
        weights = [c.weight for c in network.connections]
        self.products: dict[str, Connection] = {
            c.weight: c
            for c in network.connections
            if c.weight and isinstance(c.operator, Dense) and weights.count(c.weight) == 1
        }
        """The weights whose step is one outer product, which is never formed."""
        self.others = [c for c in network.connections if c.weight not in (None, *self.products)]
        self.of = {
            name: Update(
                values,
                integers[name] if integers else None,
                values.shape[1] if name in self.products else 1,
            )
            for name, values in master.items()
        }
        self.steps = {
            name: update.post.reshape(master[name].shape, order="F")
            for name, update in self.of.items()
            if name not in self.products
        }
        """The whole step of every other tensor, in its own shape."""
        self._counters = aligned_zeros((THREADS, len(self.of), COUNTERS), np.int64)
        for number, update in enumerate(self.of.values()):
            counters = self._counters[0, number]
            update.outer.set(
                threshold=threshold, counters=counters, counters_stride=self._counters[0].size
            )
        self._plan = in_order(
            [in_parallel(Step(_add_outer, u.outer), ROWS, len(u.pre)) for u in self.of.values()]
        )

    def apply(self) -> Applied:
        self._counters[...] = 0
        launch(self._plan)
        counts = self._counters.sum(axis=0).T[: CHANGED + 1].tolist()
        changed = [name for name, count in zip(self.of, counts[CHANGED], strict=True) if count]
        return Applied(sum(counts[UPDATES]), changed, any(counts[OUTGROWN]))


@Kernel
def _add_outer(o: Outer, start: int, stop: int, tick: int, thread: int) -> None:
    drive, counters = o.drive + thread * o.drive_stride, o.counters + thread * o.counters_stride
    peak, updates, outgrown = splat(0, np.float32), splat(0, np.int32), splat(0, np.int32)
    for column in range(0, o.outputs, LANES):
        peak = maximum(peak, abs(load(o.post, column)))
    for row in range(start, stop):
        pre, o.changed[row] = np.float32(o.pre[row]), 0
        if not any_of(peak * abs(pre) > o.threshold):  # so this row is never read
            continue
        for column in range(0, o.outputs, LANES):
            step = load(o.post, column) * pre
            large = abs(step) > o.threshold
            if not any_of(large):
                continue
            at, left = row * o.outputs + column, o.outputs - column
            weight = load_first(o.master, at, left)
            weight = where(large, weight + step, weight)
            store_first(o.master, at, weight, left)
            updates += large
            outgrown += large & (abs(weight) >= o.ceiling)
            if o.resolution and _round(o, weight, at, left, drive + column, np.int64(o.pre[row])):
                o.changed[row] = 1
                counters[CHANGED] = 1
    counters[UPDATES] += total(updates)
    counters[OUTGROWN] += total(outgrown)


@inline
def _round(o: Outer, weight: Vector, at: int, left: int, drive: Any, pre: Any) -> bool:
    """Bring a vector of integers up to date, and say whether any changed."""
    wanted = minimum(maximum(rint(weight * o.resolution), -o.limit), o.limit)
    old, new = load_first(o.integers, at, left), cast_for(wanted, o.integers)
    if not any_of(old != new):
        return False
    store_first(o.integers, at, new, left)
    store(drive, 0, load(drive, 0) + (cast(new, np.int64) - cast(old, np.int64)) * pre)
    return True
