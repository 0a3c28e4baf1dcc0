"""A machine with its weights, as an emitted package offers it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError, Overflow, RunError
from diffpc_compiler.formats import Format
from diffpc_compiler.ir import INFERENCE, PHASES, Bindings, Name, Phase
from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime.batches import Batch, chunks
from diffpc_compiler.runtime.binder import Binder, Integers, Read, Sampler
from diffpc_compiler.runtime.intake import Intake, check_sequences
from diffpc_compiler.runtime.machine import Machine
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.rolls import Roll, predict_sequences, rolls_of


def load_weights(
    network: Architecture, bindings: Bindings, formats: Mapping[Name, Format], file: Path
) -> tuple[Binder, dict[str, Integers]]:
    """A package's binder and its integer weights. The file holds its preparation too."""
    with np.load(file, allow_pickle=False) as arrays:
        sampler = Sampler(network, Preparation.from_arrays(network, arrays))
        weights = {name: arrays[name] for name in arrays if not name.startswith("diffpc/")}
    return Binder(network, bindings, formats, sampler), weights


class Simulation:
    def __init__(
        self,
        machine: Machine,
        binder: Binder,
        weights: Mapping[str, Integers],
        vocabulary: Vocabulary,
    ) -> None:
        self.machine, self.network, self._binder = machine, binder.network, binder
        self.intake, self.classes = (
            Intake(vocabulary, binder.sampler.preparation),
            vocabulary.classes,
        )
        machine.load(weights)
        self._predictor = machine.predictor(binder) or (lambda x: self._predict(Batch.of(x)))

    def __enter__(self) -> "Simulation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.machine.close()

    def predict(self, x: object, *, sequence: object = None) -> Any:
        """The outputs, `[N, outputs]`, or a dict of several. A `softmax` gives probabilities.

        Rows that share an id in `sequence` are frames, in order.
        """
        return self.intake.answers(self.prime(x, sequence))

    def prime(self, x: object, sequence: object = None) -> NDArray[np.float64]:
        """What priming predicts, in flat rows and before any `softmax`, `sigmoid` or scaling."""
        if not self.network.inputs:
            raise DataError("the network has no input to predict from. Use relax(None, samples)")
        try:
            if not self.network.delays:
                return self._predictor(self.intake.inputs(x))
            check_sequences(self.network, sequence)
            data = self.intake.batch(x, None, sequence)
            return predict_sequences(self.network, data, self._roll)[np.argsort(data.rows)]
        except Overflow as error:
            raise _too_narrow(error) from None

    def relax(
        self, x: object, y: object, *, sequence: object = None
    ) -> dict[str, NDArray[np.float64]]:
        """Each layer's x_T after one iteration towards the labels or targets `y`."""
        check_sequences(self.network, sequence)
        binder, rows, parts = self._binder, [], []
        try:
            for batch in self._in_time(self.intake.labelled(x, y, sequence)):
                rows.append(batch.rows)
                parts += [binder.real(r, binder.bindings.states) for r in self._runs(batch, PHASES)]
        except Overflow as error:
            raise _too_narrow(error) from None
        order = np.argsort(np.concatenate(rows))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {e.name: joined[e.name][order].reshape(-1, *e.shape) for e in self.network.layers}

    def _in_time(self, data: Batch) -> Iterator[Batch]:
        """The data in batches, each of which must run before the next."""
        if not self.network.delays:
            yield data
            return
        for roll, _ in rolls_of(self.network, data):
            yield from (replace(roll.frames[step], y=data.y) for step in roll.steps)

    def _predict(self, data: Batch) -> NDArray[np.float64]:
        return np.concatenate(
            [self._binder.predictions(read) for read in self._runs(data, INFERENCE)]
        )

    def _roll(self, roll: Roll) -> NDArray[np.float64]:
        outputs = self.machine.roll(self._binder, roll)
        return roll.by_steps(self._predict) if outputs is None else outputs

    def _runs(self, data: Batch, phases: Sequence[Phase]) -> Iterator[Read]:
        """Run the data a part at a time, and give the means to read each part's results."""
        for part in chunks(self.network, len(data)):
            batch = data[part]
            self._binder.feed(self.machine.inputs(len(batch)), batch, phases)
            self.machine.run(len(batch), phases)
            self._binder.keep(self.machine.read, batch)
            yield self.machine.read


def _too_narrow(error: Overflow) -> RunError:
    return RunError(
        f"{error.register} of layer '{error.layer}' overflowed its format. Compile "
        "again with a larger quantize.state, or from a model that has run these inputs"
    )
