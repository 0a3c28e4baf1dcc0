"""A machine with its weights, as an emitted package offers it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_inputs, as_targets
from diffpc_compiler.engines.machine import Machine, Overflow
from diffpc_compiler.errors import RunError
from diffpc_compiler.formats import GAIN_FRACTION, Formats
from diffpc_compiler.phases import INFERENCE, PHASES, Phase
from diffpc_compiler.standalone.feeding import chunks, feed_targets
from diffpc_compiler.standalone.preparation import Preparation


class Simulation:
    def __init__(self, machine: Machine, formats: Formats, weights: Path) -> None:
        self.machine, self.network, self.formats = machine, machine.network, formats
        with np.load(weights, allow_pickle=False) as arrays:
            self.preparation = Preparation.from_arrays(self.network, arrays)
            machine.load({name: arrays[name] for name in formats.weights})
        self._predictor = machine.predictor(formats, self.preparation)

    def __enter__(self) -> "Simulation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.machine.close()

    def predict(self, x: object) -> NDArray[np.float64]:
        """The outputs, `[N, outputs]`."""
        inputs, output = as_inputs(x, self.network), self.network.output
        if self._predictor is None:
            return self._run(inputs, None, INFERENCE, [output.name], "y_P")[output.name]
        try:
            outputs = self._predictor(inputs)
        except Overflow as error:
            raise _too_narrow(error) from None
        return outputs.reshape(-1, *output.shape)

    def relax(self, x: object, y: object) -> dict[str, NDArray[np.float64]]:
        """Each layer's x_T after one iteration towards the labels or targets `y`."""
        inputs = as_inputs(x, self.network)
        targets = as_targets(y, self.network, len(inputs))
        return self._run(inputs, targets, PHASES, list(self.formats.layers), "x_T")

    def _run(
        self, x: NDArray[Any], y: Any, phases: Sequence[Phase], layers: list[str], register: str
    ) -> dict[str, NDArray[np.float64]]:
        network, formats = self.network, self.formats.layers
        results = {name: np.empty((len(x), network.layer(name).size)) for name in layers}
        for part in chunks(network, len(x)):
            count = len(x[part])
            registers = self.machine.inputs(count)
            for (_, name), values in registers.items():
                if name == "gain":
                    values[...] = 1 << GAIN_FRACTION
            prepared = self.preparation.apply(x[part])
            prepared /= formats[network.input.name].state.step
            registers[network.input.name, "x_T"][...] = np.rint(prepared, out=prepared)
            if y is not None:
                output = network.output.name
                feed_targets(registers[output, "y"], output, y[part], formats[output].state)
            try:
                self.machine.run(count, phases)
            except Overflow as error:
                raise _too_narrow(error) from None
            for name, result in results.items():
                result[part] = self.machine.read(name, register) * formats[name].state.step
        return {n: result.reshape(-1, *network.layer(n).shape) for n, result in results.items()}


def _too_narrow(error: Overflow) -> RunError:
    return RunError(
        f"{error.register} of layer '{error.layer}' overflowed its format. Compile "
        "again with a larger quantize.state, or from a model that has run these inputs"
    )
