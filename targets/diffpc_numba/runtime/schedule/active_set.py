"""The active set: relaxing only the neurons that are still changing.

A neuron that one cycle left unchanged stays so until its layer receives a spike or gets new
thresholds, and most rectified neurons never change at all. So in the cycles between spikes, the
others are packed side by side in a spare row, and the kernel runs on that.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import (
    THREADS,
    Kernel,
    Pointer,
    Step,
    Struct,
    aligned_zeros,
    inline,
    pointer_to,
    run_step,
    table_of,
)
from diffpc_compiler.native.simd import HALF, LANES, any_of, first_lanes, load, splat, store
from diffpc_compiler.runtime import Layer, Phase
from diffpc_numba.runtime.neurons import CHANGING, RECEIVED
from diffpc_numba.runtime.plans import MOST_TESTS, Wiring
from diffpc_numba.runtime.ports import Port
from diffpc_numba.runtime.shuffles import compress

FEWEST_NEURONS, FEWEST_CYCLES = 48, 4
"""The smallest layer and phase worth packing, as packing and unpacking cost about one cycle."""


class RowRanges(Struct):
    """Each sample's range of the registers for a kernel to run on: its row, or its active set."""

    starts: Pointer[np.int64]
    sizes: Pointer[np.int64]
    changed: Pointer[np.int32]
    """Laid out as a register: whether the last cycle changed each neuron."""
    candidates: Pointer[np.int64]
    """Scratch memory for the vectors that pass each firing test: `MOST_TESTS` rows per thread."""


class ActiveSet(Struct):
    kernel: Pointer[np.int64]
    rows: RowRanges
    size: int
    stride: int
    spare: int
    """The distance from a sample's own row to its packed row."""
    status: Pointer[np.int32]
    must_run: Pointer[np.int32]
    last_pack_tick: int
    neurons: Pointer[np.int32]
    """The place of each packed neuron."""
    registers: Pointer[np.int64]
    """The address and item size of each register that is read, and then of each that is written."""
    read: int
    written: int
    ports: Pointer[np.int64]
    """The addresses of each port's counts, places and tally."""
    port_count: int
    port_stride: int


def new_ranges(count: int, size: int, stride: int, height: int) -> RowRanges:
    return RowRanges(
        starts=np.arange(count, dtype=np.int64) * stride,
        sizes=np.full(count, size, np.int64),
        candidates=aligned_zeros((THREADS * MOST_TESTS, stride), np.int64),
        changed=aligned_zeros((height, stride), np.int32),
    )


def packable_phases(module: ModuleType, wiring: Wiring, layer: Layer) -> dict[Phase, Any]:
    """The phases worth an active set, each with the registers that its kernel reads and writes."""
    found = {}
    for phase, (kernel, *_) in module.KERNELS.items():
        names = getattr(kernel.function.__annotations__["layer"], "packed_registers", None)
        if names and layer.size >= FEWEST_NEURONS and wiring.stages[phase].cycles > FEWEST_CYCLES:
            # Unpacking would write over whatever a synapse had added meanwhile.
            written = {(layer.name, register) for register in names[1]}
            if written.isdisjoint(synapse.register for synapse in wiring.synapses):
                found[phase] = names
    return found


def active_set_steps(
    kernel: Step,
    read: Sequence[NDArray[Any]],
    written: Sequence[NDArray[Any]],
    ports: Sequence[Port],
    n: int,
    end: int,
    **fields: Any,
) -> tuple[Step, Step]:
    """A step that replaces the kernel in a phase that ends at tick `end`, and one that unpacks."""
    count, size, stride = len(fields["status"]), fields["size"], fields["stride"]
    registers = [(memory.ctypes.data, memory.itemsize) for memory in (*read, *written)]
    lists = [
        [port.get(name).ctypes.data for name in ("count", "places", "tally")] for port in ports
    ]
    active_set = ActiveSet(
        kernel=table_of([kernel]),
        last_pack_tick=end - FEWEST_CYCLES * n,
        spare=count * stride,
        neurons=aligned_zeros((count, stride + 2 * LANES), np.int32),
        registers=np.array(registers, np.int64),
        read=len(read),
        written=len(written),
        ports=np.array(lists, np.int64),
        port_count=len(ports),
        port_stride=ports[0].get("stride") if ports else size,
        **fields,
    )
    return Step(_run_active_set, active_set), Step(_unpack_rows, active_set)


@inline
def _gather(register: Any, own: int, packed: int, neurons: Pointer[np.int32], count: int) -> None:
    source, target = register + own, register + packed
    for k in range(0, count, 4):
        a, b, c, d = neurons[k], neurons[k + 1], neurons[k + 2], neurons[k + 3]
        loaded = source[a], source[b], source[c], source[d]
        target[k], target[k + 1], target[k + 2], target[k + 3] = loaded


@inline
def _scatter(register: Any, own: int, packed: int, neurons: Pointer[np.int32], count: int) -> None:
    source, target = register + packed, register + own
    for k in range(count):
        target[neurons[k]] = source[k]


@inline
def _pack(c: ActiveSet, row: int) -> None:
    own, neurons, count = row * c.stride, c.neurons + row * (c.stride + 2 * LANES), 0
    for i in range(0, c.size, LANES):
        changed = load(c.rows.changed, own + i)
        count = compress(neurons, None, count, i, changed, (changed != 0) & first_lanes(c.size - i))
    if not 0 < count <= 0.7 * c.size:
        return
    store(neurons, count, splat(neurons[0], np.int32))  # for a last vector's spare lanes
    for k in range(c.read):
        address, whole = c.registers[2 * k], count + LANES - 1 & -LANES
        if c.registers[2 * k + 1] == 4:
            _gather(pointer_to(address, np.int32), own, own + c.spare, neurons, whole)
        else:
            _gather(pointer_to(address, np.int64), own, own + c.spare, neurons, whole)
    c.rows.starts[row], c.rows.sizes[row] = own + c.spare, count


@inline
def _unpack(c: ActiveSet, row: int) -> None:
    own, count = row * c.stride, c.rows.sizes[row]
    neurons = c.neurons + row * (c.stride + 2 * LANES)
    for k in range(c.read, c.read + c.written):
        if c.registers[2 * k + 1] == 4:
            _scatter(pointer_to(c.registers[2 * k], np.int32), own, own + c.spare, neurons, count)
        else:
            _scatter(pointer_to(c.registers[2 * k], np.int64), own, own + c.spare, neurons, count)
    for k in range(c.port_count):
        tally = pointer_to(c.ports[3 * k + 2], np.int32) + own
        for i in range(0, count, HALF):
            if any_of(load(tally, c.spare + i, HALF) != 0):
                for j in range(i, i + HALF):
                    tally[neurons[j]] += tally[c.spare + j]
                store(tally, c.spare + i, splat(0, np.int32, HALF))
    c.rows.starts[row], c.rows.sizes[row] = own, c.size


@Kernel
def _run_active_set(c: ActiveSet, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        is_packed = c.rows.sizes[row] != c.size
        if c.must_run[tick] or c.status[row] == RECEIVED:
            if is_packed:
                _unpack(c, row)
        elif c.status[row] == CHANGING and not is_packed and tick <= c.last_pack_tick:
            _pack(c, row)
    run_step(c.kernel, 0, start, stop, tick, thread)
    for k in range(c.port_count):
        counts = pointer_to(c.ports[3 * k], np.int32)
        places = pointer_to(c.ports[3 * k + 1], np.int32)
        for row in range(start, stop):
            if counts[row] and c.rows.sizes[row] != c.size:
                neurons = c.neurons + row * (c.stride + 2 * LANES)
                for at in range(row * c.port_stride, row * c.port_stride + counts[row]):
                    places[at] = neurons[places[at]]


@Kernel
def _unpack_rows(c: ActiveSet, start: int, stop: int, tick: int, thread: int) -> None:
    for row in range(start, stop):
        if c.rows.sizes[row] != c.size:
            _unpack(c, row)
