"""The tick schedule: the order of deliveries and layer kernels in a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from diffpc_compiler.native import Step, in_order
from diffpc_compiler.runtime import INFERENCE, PHASES, Name, Phase
from diffpc_numba.runtime.links import Projection
from diffpc_numba.runtime.plans import SynapsePlan, Wiring
from diffpc_numba.runtime.ports import MOST_ROWS
from diffpc_numba.runtime.schedule.layers import LayerMemory

RELAXING_NEURONS = 4096
"""The neurons, over all samples, that relax together: few enough to stay in cache."""
BUSY_LAYERS = 6
"""Errors pass down a deeper network as a wave of about this many layers. The steps of the others
only look for work, and more samples at a time share that cost."""


@dataclass(frozen=True)
class TickSchedule:
    wiring: Wiring
    projections: Sequence[Projection]
    layers: Mapping[str, LayerMemory]
    neurons: int

    def tiled(self, phases: Sequence[Phase]) -> Step:
        """A step that takes up to `MOST_ROWS` rows through these phases."""
        steps: dict[bool, list[Step]] = {True: [], False: []}
        for phase, _, tick in self._steps(phases, in_lockstep=False):
            steps[phase in INFERENCE] += tick
        if len(phases) == len(PHASES):
            rows = RELAXING_NEURONS * max(1, len(self.layers) // BUSY_LAYERS) ** 2 // self.neurons
            steps[True].append(in_order(steps[False], max(1, rows)))
        return in_order(steps[True])

    def lockstep(self, phases: Sequence[Phase]) -> Iterator[tuple[Phase, int, Step]]:
        """A step for each tick or fused cycle, for any number of rows, and the last tick it covers.

        No row runs ahead of another, and every register is up to date after each step.
        """
        for phase, tick, steps in self._steps(phases, in_lockstep=True):
            yield phase, tick, in_order(steps)

    def forgetting(self) -> list[Step]:
        return [step for projection in self.projections for step in projection.forgetting()]

    def _steps(
        self, phases: Sequence[Phase], *, in_lockstep: bool
    ) -> Iterator[tuple[Phase, int, list[Step]]]:
        @cache
        def delivery(synapse: SynapsePlan, is_priming: bool) -> list[Step]:
            steps = self._delivery(synapse, is_priming)
            return [in_order(steps, MOST_ROWS)] if in_lockstep else steps

        clock, in_flight = 0, set[Name]()
        for phase in phases:
            cycles, n, fused = self.wiring.stages[phase]
            length = n if fused else 1
            for tick in range(0, cycles * n, length):
                arriving = [s for s in self.wiring.synapses if s.port in in_flight]
                steps = [step for s in arriving for step in delivery(s, phase in INFERENCE)]
                if phase == "reset" and not self.wiring.streaming:
                    steps += self.forgetting()
                in_flight = set()
                for name, layer in self.layers.items():
                    if step := layer.step(phase, *divmod(tick, n), clock + tick):
                        steps.append(step)
                        in_flight |= {(name, port) for port in layer.plan.sends[phase]}
                if in_lockstep or tick + length == cycles * n:
                    steps += [s for layer in self.layers.values() for s in layer.unpacking(phase)]
                if phase == "learn":
                    steps += self._pooling_registers()
                yield phase, tick + length - 1, steps
            clock += cycles * n

    def _delivery(self, synapse: SynapsePlan, is_priming: bool) -> list[Step]:
        (sender, port), (receiver, register) = synapse.port, synapse.register
        return self.projections[synapse.connection].delivery(
            self.layers[sender].ports[port],
            self.layers[receiver].accumulator(register, synapse.factor),
            transposed=synapse.transposed,
            is_priming=is_priming,
        )

    def _pooling_registers(self) -> Iterator[Step]:
        for projection in self.projections:
            source = self.layers[projection.link.connection.source]
            for name in projection.seen:
                yield from projection.pooling(
                    name, source.registers[name], source.accumulator(name, 1)
                )
