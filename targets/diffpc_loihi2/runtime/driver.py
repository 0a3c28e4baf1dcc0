"""The sequencer that serves the host. A request is a `DriverModel` method and its arguments."""

from multiprocessing.connection import Connection
from typing import Any

from diffpc_compiler.runtime import Integers
from diffpc_loihi2.runtime.lava_api import write
from diffpc_loihi2.runtime.process_graph import ProcessGraph
from diffpc_loihi2.runtime.sequencer import Sequencer, SequencerModel, Steps
from diffpc_loihi2.runtime.specs import Parameters


class Driver(Sequencer):
    def __init__(self, graph: ProcessGraph, host: Connection) -> None:
        stored = {name: var for each in graph.plasticity for name, var in each.stored.items()}
        super().__init__(DriverModel, graph, name="driver", host=host, stored=list(stored))
        for number, each in enumerate(graph.parameters):
            self.add_ref_port(f"parameter_{number}", each.var, each.dtype)
        for number, var in enumerate(stored.values()):
            self.add_ref_port(f"stored_{number}", var)


class DriverModel(SequencerModel):
    def _script(self) -> Steps[None]:
        host = self.proc_params["host"]
        while True:  # between requests the whole network waits here, and uses no processor
            method, arguments = host.recv()
            host.send((yield from getattr(self, method)(*arguments)))

    def load(self, weights: Parameters) -> Steps[None]:
        def task() -> None:
            for number, each in enumerate(self._graph.parameters):
                write(getattr(self, f"parameter_{number}"), each.encode(weights))

        yield from self._idle(task)

    def store(self, stored: Parameters) -> Steps[None]:
        def task() -> None:
            for name, port in self._stored_ports().items():
                write(port, stored[name])

        yield from self._idle(task)

    def stored(self) -> Steps[dict[str, Integers]]:
        found: dict[str, Integers] = {}
        ports = self._stored_ports()
        yield from self._idle(lambda: found.update({n: port.read() for n, port in ports.items()}))
        return found

    def _stored_ports(self) -> dict[str, Any]:
        names = enumerate(self.proc_params["stored"])
        return {name: getattr(self, f"stored_{number}") for number, name in names}
