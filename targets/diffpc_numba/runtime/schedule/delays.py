"""`Frames.recall` and `Frames.keep` as kernels, so that sequences need no Python between frames."""

from typing import Any

import numpy as np

from diffpc_compiler.native import Kernel, Pointer, Step, Struct, inline
from diffpc_compiler.native.simd import LANES, any_of, cast, load, load_first, splat, store_first
from diffpc_compiler.runtime import Binder, Frames, Name
from diffpc_numba.runtime.accumulators import Accumulator
from diffpc_numba.runtime.ports import report
from diffpc_numba.runtime.schedule.simulator import Simulator


class RingTransfer(Struct):
    """A copy between a register's rows and the rings. Row r holds sample `tick + r`."""

    own: Accumulator
    size: int
    step: float
    limit: float
    frames: int
    """How long ago the values were shown."""
    lanes: Pointer[np.int64]
    ages: Pointer[np.int64]
    ring: Pointer[np.float32]
    length: int


class Delays:
    """The steps that feed each delay before a run, and that keep what was shown after it."""

    def __init__(self, simulator: Simulator, binder: Binder) -> None:
        self._transfers: list[tuple[str, RingTransfer]] = []

        def step(kernel: Kernel, name: Name) -> Step:
            layer, format = binder.network.layer(name[0]), binder.formats[name]
            source, frames = layer.delay or (layer.name, 0)
            transfer = RingTransfer(
                own=simulator.layers[layer.name].accumulator(name[1], 1),
                size=layer.size,
                step=format.step,
                limit=format.float_limit,
                frames=frames,
            )
            self._transfers.append((source, transfer))
            return Step(kernel, transfer)

        self.recalling = [step(_recall, name) for name in binder.bindings.delays.items()]
        self.keeping = [step(_keep, name) for name in binder.bindings.shown.items()]

    def select(self, frames: Frames | None) -> None:
        """With no frames, a ring's length is 0: delays are fed zeros, and nothing is kept."""
        for source, transfer in self._transfers:
            if frames:
                ring = frames.past.rings[source]
                transfer.set(lanes=frames.lanes, ages=frames.ages, ring=ring, length=ring.shape[1])
            else:
                transfer.set(length=0)


@inline
def _shown(t: RingTransfer, sample: int) -> Any:
    place = (t.ages[sample] - t.frames) % t.length
    return t.ring + (t.lanes[sample] * t.length + place) * t.size


@Kernel
def _recall(t: RingTransfer, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        register = t.own.register + row * t.own.stride
        if not t.length or t.ages[tick + row] < t.frames:
            for i in range(0, t.size, LANES):
                store_first(register, i, splat(0, np.int32), t.size - i)
            continue
        shown = _shown(t, tick + row)
        for i in range(0, t.size, LANES):
            integers = (load_first(shown, i, t.size - i) / t.step).round()
            if any_of(abs(integers) > t.limit):
                report(t.own.fault, t.own.code)
            store_first(register, i, integers.clip(-t.limit, t.limit), t.size - i)


@Kernel
def _keep(t: RingTransfer, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop if t.length else start):
        register, shown = t.own.register + row * t.own.stride, _shown(t, tick + row)
        for i in range(0, t.size, LANES):
            store_first(shown, i, cast(load(register, i), np.float32) * t.step, t.size - i)
