"""The base model of layers, pools and plasticity, which counts the steps of each command.

Commands and reports are sent once an iteration, so the steps between carry only spikes.
"""

from typing import Any

from diffpc_loihi2.runtime.lava_api import FixedPointModel
from diffpc_loihi2.runtime.specs import Command, Opcode, Wiring, Words

HEADER_SIZE = len(Command._fields)


class ClockedModel(FixedPointModel):
    """A model that runs commands. Its process needs a `wiring` parameter and a `commands_` port."""

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self._wiring: Wiring = parameters["wiring"]
        self._command, self._step, self._steps = Command(Opcode.IDLE), 0, 0
        self._is_iterating = False

    def run_spk(self) -> None:
        if self._step == self._steps:
            words = self.commands_.recv()
            self._command = Command.of(words)
            self._step, self._steps = 0, self._wiring.steps(self._command.opcode)
            self._is_iterating = self._command.opcode in (Opcode.INFER, Opcode.ITERATE)
            if self._is_iterating:
                self._begin(words[HEADER_SIZE:])
        self._advance()
        self._step += 1

    def _begin(self, sample: Words) -> None:
        """Start an iteration. `sample` is the words that follow the command's header."""

    def _advance(self) -> None:
        raise NotImplementedError

    def _is_reporting(self) -> bool:
        return self._is_iterating and (bool(self._command.trace) or self._step == self._steps - 1)
