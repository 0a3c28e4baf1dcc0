"""x_F += Δb + ΔW · x_A, which keeps a stream's predictions exact while its weights learn."""

from collections.abc import Sequence

import numpy as np

from diffpc_compiler.engines.machine import check_sum
from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.simd import LANES, load_first, store_first
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.team import THREADS, Step, in_order, in_parallel, launch
from diffpc_compiler.network import Connection
from diffpc_compiler.operators import Conv
from diffpc_compiler.streams.engine import StreamEngine
from diffpc_compiler.streams.updates import Update, Updates
from diffpc_compiler.windows import OUTSIDE, Window

POSITIONS = 512
"""A thread takes this many of a convolution's positions at a time, so that they stay in cache."""


class Spread(Struct):
    """Adds each of `count` drives, times `gain`, to a run of `repeat` neurons."""

    total: Pointer[np.int64]
    gain: int
    drives: Pointer[np.int64]
    rows: int
    stride: int
    count: int
    repeat: int


class Slide(Struct):
    """Adds gain · ΔW · pre for a window that slides over `pre`. `delta` is laid out as W is."""

    total: Pointer[np.int64]
    gain: int
    delta: Pointer[np.int64]
    tap_stride: int
    pre: Pointer[np.int64]
    table: Pointer[np.int64]
    seen: Pointer[np.int64]
    filters: int
    channels: int
    groups: int
    taps: int
    pixels: int
    positions: int


class Corrections:
    """Adds what the last update did to the engine's `changes`. It is for one set of formats."""

    def __init__(self, engine: StreamEngine, updates: Updates) -> None:
        self._engine, self._updates = engine, updates
        self._pre = {c: np.zeros(c.operator.inputs, np.int64) for c in updates.others}
        self._unproved = [c for c in updates.others if self._bound(c) >= 2**63]
        gains = {s.connection: s.factor for s in engine.graph.synapses() if not s.transposed}
        steps = []
        for layer in engine.network.layers[1:]:
            total, gain = engine.changes[layer.name], 1 << engine.bias_shift(layer)
            for bias in layer.biases:
                update = updates.of[bias.name]
                steps.append(_spreading(update, bias.repeat, total=total[bias.neurons], gain=gain))
            for c in engine.network.into(layer.name):
                if c.weight is None:
                    continue
                update, fields = updates.of[c.weight], {"total": total[c.neurons], "gain": gains[c]}
                if c.weight in updates.products:
                    steps.append(_spreading(update, 1, **fields))
                else:
                    steps.append(_sliding(c, update, pre=self._pre[c], **fields))
        self._plan = in_order(steps)

    def add(self, changed: Sequence[str]) -> None:
        """`changed` names the tensors whose integers the update changed."""
        for c, pre in self._pre.items():
            if c.weight and c.weight in changed:
                pre[...] = self._engine.machine.presynaptic(c)[0]
                if c in self._unproved:
                    delta = self._updates.of[c.weight].drives
                    check_sum(int(np.abs(delta).max()) * int(np.abs(pre).max()) * c.operator.fan_in)
        launch(self._plan)
        for name in changed:
            self._updates.of[name].drives.fill(0)

    def _bound(self, c: Connection) -> int:
        """Of ΔW · x_A, from the formats alone."""
        formats = self._engine.formats
        return (formats.layers[c.source].pre.limit << formats.weight_bits) * c.fan_in


def _spreading(update: Update, repeat: int, **fields: object) -> Step:
    rows, stride = update.drives.shape
    sizes = {"rows": rows, "stride": stride, "count": len(update.post), "repeat": repeat}
    return Step(_spread, Spread(drives=update.drives, **sizes, **fields))


def _sliding(c: Connection, update: Update, **fields: object) -> Step:
    operator = c.operator
    if not isinstance(operator, Conv):  # a dense product is a convolution of one pixel
        operator = Conv(Window((operator.inputs, 1), (1,), (1,), (0,)), operator.outputs)
    window = operator.window
    taps = np.arange(window.taps).reshape(window.kernel).ravel(order="F")  # as the weight has them
    slide = Slide(
        delta=update.drives[0, c.first_input * operator.filters :],
        tap_stride=len(update.post) // window.taps,
        table=window.table[taps].astype(np.int64),
        seen=np.zeros((THREADS, POSITIONS), np.int64),
        filters=operator.filters,
        channels=window.channels,
        groups=operator.groups,
        taps=window.taps,
        pixels=window.pixels,
        positions=window.positions,
        **fields,
    )
    return in_parallel(Step(_slide, slide), POSITIONS, window.positions)


@Kernel
def _spread(s: Spread, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(s.rows):
        for i in range(s.count):
            drive = s.drives[row * s.stride + i] * s.gain
            if drive != 0:
                for neuron in range(i * s.repeat, (i + 1) * s.repeat):
                    s.total[neuron] += drive


@Kernel
def _slide(s: Slide, start: int, stop: int, tick: int, thread: int) -> None:
    """A step changes few integers, so the work goes weight by weight and skips the rest."""
    seen, count = s.seen + thread * POSITIONS, stop - start
    channels, filters = s.channels // s.groups, s.filters // s.groups
    for tap in range(s.taps):
        table = s.table + (tap * s.positions + start)
        for channel in range(s.channels):
            delta = s.delta + (tap * s.tap_stride + channel % channels * s.filters)
            plane, first, is_seen = s.pre + channel * s.pixels, channel // channels * filters, False
            for f in range(first, first + filters):
                if not delta[f]:
                    continue
                if not is_seen:
                    is_seen = True
                    for i in range(count):
                        seen[i] = 0 if table[i] == OUTSIDE else plane[table[i]]
                total, weight = s.total + (f * s.positions + start), delta[f] * s.gain
                for i in range(0, count, LANES):
                    drive = load_first(seen, i, count - i) * weight
                    store_first(total, i, load_first(total, i, count - i) + drive, count - i)
