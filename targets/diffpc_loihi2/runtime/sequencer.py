"""The sequencer: the process that sends commands and samples, and collects the reports."""

from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from diffpc_loihi2.runtime.lava_api import DynamicProcess, FixedPointModel, InPort, OutPort, write
from diffpc_loihi2.runtime.process_graph import ProcessGraph
from diffpc_loihi2.runtime.specs import Command, Opcode, Words
from diffpc_loihi2.runtime.synapses import GRADED_BITS

T = TypeVar("T")
ManagementTask: TypeAlias = Callable[[], None] | None
Steps: TypeAlias = Generator[ManagementTask, None, T]
"""A coroutine that yields after each step, with any task for Lava's next management phase."""
Reports: TypeAlias = dict[str | int, Words]


class Sequencer(DynamicProcess):
    def __init__(self, model: type, graph: ProcessGraph, **parameters: Any) -> None:
        super().__init__(model, graph=graph, **parameters)
        for number, process in enumerate(graph.controlled):
            port = self.declare(f"commands_{number}", OutPort(process.commands_.shape))
            port.connect(process.commands_)
        for number, process in enumerate(graph.reporters.values()):
            process.report_.connect(self.declare(f"report_{number}", InPort(process.report_.shape)))
        switches = [(each.process.num_message_bits, np.int64) for each in graph.priming_only]
        self.add_ref_ports("message_bits", switches)


class SequencerModel(FixedPointModel):
    """A sequencer's model. A subclass gives its behaviour over time as the generator `_script`."""

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._graph: ProcessGraph = parameters["graph"]
        self._running: Iterator[ManagementTask] = self._script()
        self._task: ManagementTask = None

    def _script(self) -> Steps[None]:
        raise NotImplementedError

    def _on_reports(self, reports: Reports) -> None:
        """A hook that is called with the reports, in the step in which they arrive."""

    def run_spk(self) -> None:
        self._task = next(self._running)

    def post_guard(self) -> bool:
        return self._task is not None

    def run_post_mgmt(self) -> None:
        assert self._task
        self._task()

    def iterate(self, command: Command, sample: Mapping[Any, Words]) -> Steps[list[Reports]]:
        """Run one sample, given as the words of each layer's fed registers."""
        self._broadcast(command, sample)
        reports, last = [], self._graph.wiring.steps(command.opcode) - 1
        switches = {}
        if self._graph.priming_only and command.opcode == Opcode.ITERATE:
            primed = self._graph.wiring.steps(Opcode.INFER) - 1
            switches = {primed: 0, last: GRADED_BITS}
        for step in range(last + 1):
            if command.trace or step == last:
                names = enumerate(self._graph.reporters)
                reports.append({name: getattr(self, f"report_{n}").recv() for n, name in names})
                self._on_reports(reports[-1])
            yield partial(self._set_message_bits, switches[step]) if step in switches else None
        return reports

    def adapt(self, key: int, rate: int) -> Steps[None]:
        self._broadcast(Command(Opcode.ADAPT, key=key, rate=rate), {})
        yield None

    def _idle(self, task: ManagementTask = None) -> Steps[None]:
        self._broadcast(Command(Opcode.IDLE), {})
        yield task

    def _set_message_bits(self, message_bits: int) -> None:
        """Switch the priming-only synapses. With 0 bits, `Dense` skips silent inputs."""
        write(self, "message_bits", [np.array([message_bits])] * len(self._graph.priming_only))

    def _broadcast(self, command: Command, sample: Mapping[Any, Words]) -> None:
        header = command.words()
        for number, name in enumerate([*self._graph.reporters, *self._graph.plasticity]):
            port = getattr(self, f"commands_{number}")
            words = np.zeros(port.shape, np.int64)
            words[: len(header)], words[len(header) :] = header, sample.get(name, 0)
            port.send(words)
