"""The base classes of generated layers. They receive, check, send and report around a program."""

from typing import Any

import numpy as np

from diffpc_compiler.runtime import Architecture, over_layer
from diffpc_loihi2.runtime.clocked import HEADER_SIZE, ClockedModel
from diffpc_loihi2.runtime.lava_api import AbstractProcess, InPort, OutPort, Var, model_type
from diffpc_loihi2.runtime.specs import Link, Opcode, Population, Wiring, Words, escape

REGISTER = model_type(Var)
INLET = model_type(InPort, np.int32)
SPIKES = model_type(OutPort, np.int32)


class CheckFailed(Exception):
    """A run-time check failed. The model catches this, because an escape would hang Lava."""


class LayerProcess(AbstractProcess):  # type: ignore[misc]
    def __init__(self, network: Architecture, wiring: Wiring, population: Population) -> None:
        super().__init__(
            name=population.layer, network=network, wiring=wiring, population=population
        )
        self.commands_ = InPort((HEADER_SIZE + len(population.fed) * population.size,))
        self.report_ = OutPort((population.report_size,))
        self.factors_ = OutPort((max(1, len(population.factors)), population.size))


class LayerModel(ClockedModel):
    """A layer's model. A generated subclass adds `_<phase>(tick)` for each phase's program."""

    commands_ = model_type(InPort)
    report_ = factors_ = model_type(OutPort)
    _any = staticmethod(np.count_nonzero)

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._population: Population = parameters["population"]
        self._words = np.zeros(self._population.report_size, np.int64)
        self._report = self._population.report(self._words)
        self._rows = {port: row for row, port in enumerate(self._population.ports)}
        self._inlets = [self._inlet(parameters["network"], k) for k in self._population.links]
        self._counts = self._report.primed

    def _inlet(self, network: Architecture, link: Link) -> tuple[Link, slice, list[int]]:
        """A link, the neurons that it feeds, and the gain of its input on each step."""
        connection, worth = network.connections[link.connection], self._wiring.arrival_worths(link)
        if connection.has_winners and not link.transposed:
            priming = self._wiring.steps(Opcode.INFER)  # when the pool applies the worth itself
            worth[:priming] = [int(each != 0) for each in worth[:priming]]
        neurons = slice(None) if link.transposed else connection.neurons
        return link, neurons, [each * link.factor for each in worth]

    def _begin(self, sample: Words) -> None:
        population = self._population
        self._words[...] = 0
        if self._command.reset:
            for name in population.limits.keys() - population.loaded.keys():
                self._member(name)[...] = 0
        for name, values in zip(population.fed, sample.reshape(-1, population.size), strict=True):
            self._member(name)[...] = values

    def _advance(self) -> None:
        drives = [getattr(self, link.inlet).recv() for link in self._population.links]
        self._report.spikes[...] = 0
        if self._is_iterating and not self._report.fault[2]:
            self._tick(drives)
        for port, spikes in zip(self._rows, self._report.spikes, strict=True):
            self._member(port).send(spikes)
        if self._is_reporting():
            for name, row in zip(self._population.limits, self._report.registers, strict=True):
                row[...] = self._member(name)
            self.report_.send(self._words)
        if self._command.opcode == Opcode.ADAPT and self._population.factors:
            self.factors_.send(np.stack([self._member(name) for name in self._population.factors]))

    def _tick(self, drives: list[Any]) -> None:
        phase, tick = self._wiring.timeline[self._step]
        self._counts = self._report.relaxed if phase == "relax" else self._report.primed
        in_program = False
        try:
            for (link, neurons, gains), drive in zip(self._inlets, drives, strict=True):
                if gains[self._step] and drive.any():
                    self._accumulate(link.register, neurons, drive, gains[self._step])
            in_program = True
            if program := getattr(self, f"_{phase}", None):
                program(tick)
            for port, most in self._population.ports.items():
                if most and np.abs(self._report.spikes[self._rows[port]]).sum() > most:
                    raise CheckFailed("wrap", port)
        except CheckFailed as failure:  # the layer sends nothing more in this iteration
            number = 1 + self._population.failures.index(failure.args)
            self._report.fault[...] = self._step, in_program, number
            self._report.spikes[...] = 0

    def _accumulate(self, register: str, neurons: slice, drive: Any, gain: int) -> None:
        drive, values = drive.astype(np.int64), self._member(register)
        peak, limit = int(np.abs(drive).max()), self._population.limits[register]
        if peak * gain > 2 * limit:
            raise CheckFailed("overflow", register)
        values[neurons] = self._checked(register, values[neurons] + drive * gain)
        if peak >> self._wiring.accumulator_bits - 1:  # Lava's `Dense` would hide this
            raise CheckFailed("accumulator", register)

    def _set(self, register: str, value: Any, only: Any = None, *, check: bool = True) -> None:
        """Assign to the register, in all neurons or `only` in some."""
        values = self._member(register)
        if only is not None:
            value = np.where(only, value, values)
        values[...] = self._checked(register, value) if check else value

    def _reduce(self, register: str, kind: str, value: Any, *, check: bool = True) -> None:
        self._set(register, over_layer(kind, value, (self._population.size,)), check=check)

    def _send(self, port: str, spike: Any, only: Any = True) -> None:
        spike = spike * only
        self._report.spikes[self._rows[port]] += spike
        self._counts[self._rows[port]] += spike != 0

    def _require(self, condition: Any, message: str, only: Any = True) -> None:
        if not np.all(np.where(only, condition, True)):
            raise CheckFailed("require", message)

    def _checked(self, register: str, value: Any) -> Any:
        if np.abs(value).max() > self._population.limits[register]:
            raise CheckFailed("overflow", register)
        return value

    def _member(self, name: str) -> Any:
        return getattr(self, escape(name))
