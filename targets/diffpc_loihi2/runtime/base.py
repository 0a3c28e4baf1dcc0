"""What all of our processes share: each counts the steps of the instruction that it last heard.

Orders and reports cross once an iteration. On the steps between, only spikes do.
"""

from typing import Any, TypeVar

import numpy as np

from diffpc_loihi2.runtime.lava_api import (
    CPU,
    AbstractProcess,
    InPort,
    LavaPyType,
    LoihiProtocol,
    OutPort,
    PyInPort,
    PyLoihiProcessModel,
    PyOutPort,
    PyRefPort,
    RefPort,
    Var,
    implements,
    pin,
    requires,
    tag,
)
from diffpc_loihi2.runtime.specs import Command, Instruction, Wiring, Words

HEADER_SIZE = len(Instruction._fields)
KINDS = {
    InPort: PyInPort.VEC_DENSE,
    OutPort: PyOutPort.VEC_DENSE,
    RefPort: PyRefPort.VEC_DENSE,
    Var: np.ndarray,
}
Member = TypeVar("Member")


@implements(protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FixedPointModel(PyLoihiProcessModel):  # type: ignore[misc]
    pass


class DynamicProcess(AbstractProcess):  # type: ignore[misc]
    """A process whose ports depend on the network. It declares them to its own model class."""

    def __init__(self, model: type, **parameters: Any) -> None:
        super().__init__(**parameters)
        pin(self, implements(proc=type(self))(type(model.__name__, (model,), {})))

    def declare(self, name: str, member: Member, dtype: type = np.int64) -> Member:
        setattr(self, name, member)
        setattr(self.pinned_model_, name, LavaPyType(KINDS[type(member)], dtype))
        return member

    def add_ref_port(self, name: str, var: Any, dtype: type = np.int64) -> None:
        """Add a RefPort to another process's variable."""
        self.declare(name, RefPort(var.shape), dtype).connect_var(var)


class ClockedModel(FixedPointModel):
    """Its process has the parameter `wiring`, and the port `instructions_`."""

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._wiring: Wiring = parameters["wiring"]
        self._instruction, self._step, self._steps = Instruction(Command.IDLE), 0, 0
        self._is_iterating = False

    def run_spk(self) -> None:
        if self._step == self._steps:
            words = self.instructions_.recv()
            self._instruction = Instruction.of(words)
            self._step, self._steps = 0, self._wiring.steps(self._instruction.command)
            self._is_iterating = self._instruction.command in (Command.INFER, Command.ITERATE)
            if self._is_iterating:
                self._begin(words[HEADER_SIZE:])
        self._advance()
        self._step += 1

    def _begin(self, sample: Words) -> None:
        """Start an iteration, with the words that came after its instruction."""

    def _advance(self) -> None:
        raise NotImplementedError

    def _is_reporting(self) -> bool:
        return self._is_iterating and (
            bool(self._instruction.trace) or self._step == self._steps - 1
        )


def write(port: Any, values: Any) -> None:
    """Write through a RefPort."""
    port.write(values)
    port.wait()  # or the next step may start before the value is in place
