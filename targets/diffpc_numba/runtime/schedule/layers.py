"""The memory of one layer, for a batch of samples."""

from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import Kernel, Pointer, Step, Struct, aligned_zeros, padded
from diffpc_compiler.native.simd import LANES, splat, store
from diffpc_compiler.runtime import (
    PHASES,
    Format,
    Integers,
    Layer,
    Overflow,
    Phase,
    RunError,
    as_loaded,
    storage,
)
from diffpc_numba.runtime.accumulators import Accumulator, new_accumulator
from diffpc_numba.runtime.links import Places, channels_last
from diffpc_numba.runtime.plans import LayerPlan, Wiring, field
from diffpc_numba.runtime.ports import new_port
from diffpc_numba.runtime.schedule.active_set import active_set_steps, new_ranges, packable_phases


class BiasPlacing(Struct):
    """One bias and its register, of which it first clears `size` places: 0 after the first bias."""

    values: Pointer[np.int64]
    register: Pointer[Any]
    size: int
    places: Pointer[np.int32]
    channels: int
    repeat: int


class Faults:
    """The faults that a run can meet, and the cell in which kernels report one's code."""

    def __init__(self) -> None:
        self.cell = aligned_zeros(1, np.int64)
        self._known: list[tuple[str, str, str]] = []

    def add(self, layer: str, faults: list[tuple[str, str]]) -> int:
        """Register a layer's faults under consecutive codes, and return the first code."""
        first = len(self._known) + 1
        self._known += [(layer, kind, detail) for kind, detail in faults]
        return first

    def error(self) -> RunError:
        layer, kind, detail = self._known[self.cell[0] - 1]
        if kind == "overflow":
            return Overflow(layer, detail)
        return RunError(f"layer '{layer}': {detail}")


def places_of(layer: Layer, plan: LayerPlan) -> Places:
    """The place of each of a layer's neurons in its registers."""
    if plan.channels_last:
        return channels_last(layer.shape[0], layer.size // layer.shape[0])
    return np.arange(layer.size, dtype=np.int32)


class LayerMemory:
    def __init__(
        self, layer: Layer, wiring: Wiring, module: ModuleType, rows: int, faults: Faults
    ) -> None:
        self.layer = layer
        self.plan = plan = wiring.layers[layer.name]
        self.places, self._faults = places_of(layer, plan), faults
        self.is_reordered = not np.array_equal(self.places, np.arange(layer.size))
        stride = padded(layer.size, LANES)
        packable = packable_phases(module, wiring, layer)
        height = 2 * rows if packable else rows
        memory = {
            name: aligned_zeros((1 if r.is_loaded else height, stride), storage(r.bits))
            for name, r in plan.registers.items()
        }
        self.registers = {name: values[:rows] for name, values in memory.items()}
        fed = [name for name, r in plan.registers.items() if r.source == "sample"]
        views = {name: self.registers[name][:, : layer.size] for name in fed}
        self.inputs = {n: v.copy() if self.is_reordered else v for n, v in views.items()}
        """The arrays that the host fills, in the neurons' own order."""
        self._biases = [
            (self.registers[name][0], as_loaded(layer, name, r.source).biases)
            for name, r in plan.registers.items()
            if r.is_loaded
        ]
        self.ports = {
            p: new_port(rows, layer.size, height) for ports in plan.sends.values() for p in ports
        }
        self._status = aligned_zeros(rows, np.int32)
        lengths = {phase: wiring.stages[phase].cycles * wiring.stages[phase].n for phase in PHASES}
        tables = {
            name: np.concatenate([table.get(p, [0] * lengths[p]) for p in PHASES], dtype=np.int64)
            for name, table in plan.tables.items()
        }
        tables |= {name: np.array([len(t), *t], np.int64) for name, t in plan.lookups.items()}
        named: dict[str, Any] = self.registers | self.ports | plan.constants | tables
        fields = {field(name): value for name, value in named.items()}
        fields |= {field(name, "limit"): self.limit(name) for name in plan.registers}
        fields |= {field(phase, "ticks"): stage.n for phase, stage in wiring.stages.items()}
        fields |= {"size": layer.size, "stride": stride, "fault": faults.cell}
        fields |= {"status": self._status, "must_run": _must_run(plan, wiring, lengths)}
        fields["rows"] = new_ranges(rows, layer.size, stride, height)
        self._steps = {
            phase: [self._bind(kernel, fields) for kernel in kernels]
            for phase, kernels in module.KERNELS.items()
        }
        self._active_set = {
            phase: active_set_steps(
                self._steps[phase][0],
                [memory[name] for name in read],
                [memory[name] for name in written],
                [self.ports[port] for port in plan.sends[phase]],
                n=wiring.stages[phase].n,
                end=sum(lengths[p] for p in PHASES[: PHASES.index(phase) + 1]),
                **{key: fields[key] for key in ("rows", "size", "stride", "status", "must_run")},
            )
            for phase, (read, written) in packable.items()
        }

    def _bind(self, kernel: Kernel, fields: dict[str, Any]) -> Step:
        struct = kernel.function.__annotations__["layer"]
        fields["first_fault"] = self._faults.add(self.layer.name, getattr(struct, "faults", []))
        return Step(kernel, struct(**{name: fields[name] for name in struct.__annotations__}))

    def in_own_order(self, rows: NDArray[Any]) -> NDArray[Any]:
        neurons = rows[:, : self.layer.size]
        return self._by_channel(rows).reshape(neurons.shape) if self.is_reordered else neurons

    def place_inputs(self, count: int) -> None:
        for name, values in self.inputs.items():
            register = self._by_channel(self.registers[name][:count])
            register[...] = values[:count].reshape(register.shape)

    def _by_channel(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A view of channels-last rows as `[N, channels, pixels]`."""
        channels = self.layer.shape[0]
        shape = len(rows), self.layer.size // channels, channels
        return rows[:, : self.layer.size].reshape(shape).swapaxes(1, 2)

    def placing_biases(self, weights: Mapping[str, Integers]) -> list[Step]:
        """Steps that lay the layer's biases and memories out in their registers."""
        placings = (
            BiasPlacing(
                values=weights[bias.name],
                register=register,
                size=self.layer.size * (bias is biases[0]),
                places=self.places[bias.neurons],
                channels=bias.channels,
                repeat=bias.repeat,
            )
            for register, biases in self._biases
            for bias in biases
        )
        return [Step(_place_bias, placing) for placing in placings]

    def step(self, phase: Phase, cycle: int, offset: int, tick: int) -> Step | None:
        """The layer's step `offset` ticks into a cycle. `tick` counts over the iteration."""
        steps = (self._active_set.get(phase) or self._steps.get(phase, []))[bool(offset) :]
        if steps and self.plan.only_cycle.get(phase, cycle) == cycle:
            return replace(steps[0], tick=tick)
        return None

    def unpacking(self, phase: Phase) -> list[Step]:
        """The steps that unpack this phase's active set, to bring the registers up to date."""
        return list(self._active_set.get(phase, ())[1:])

    def accumulator(self, register: str, factor: int) -> Accumulator:
        code = self._faults.add(self.layer.name, [("overflow", register)])
        shared = {"status": self._status, "fault": self._faults.cell, "code": code}
        return new_accumulator(self.registers[register], self.limit(register), factor, **shared)

    def limit(self, register: str) -> int:
        return Format(self.plan.registers[register].bits, 0).limit


def _must_run(plan: LayerPlan, wiring: Wiring, lengths: Mapping[Phase, int]) -> NDArray[np.int32]:
    """A flag for each tick: whether even an idle layer runs, as its cycle differs from the last."""
    flags = []
    for phase in PHASES:
        n, must_run = wiring.stages[phase].n, np.zeros(lengths[phase], np.int32)
        for table in plan.tables.values():
            cycles = np.reshape(table.get(phase, must_run), (-1, n))
            must_run[n::n] |= (cycles[1:] != cycles[:-1]).any(axis=1)
        must_run[plan.only_cycle.get(phase, 0) * n] = 1
        flags.append(must_run)
    return np.concatenate(flags)


@Kernel
def _place_bias(b: BiasPlacing, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(0, b.size, LANES):
        store(b.register, i, splat(0, np.int32))
    for channel in range(b.channels):
        for k in range(channel * b.repeat, (channel + 1) * b.repeat):
            b.register[b.places[k]] += b.values[channel]
