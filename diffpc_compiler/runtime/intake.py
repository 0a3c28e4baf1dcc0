"""`Intake`: the one way in which users' data becomes batches, here and in emitted code."""

from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from diffpc_compiler.data.conform import input_rows, target_rows
from diffpc_compiler.data.named import bare, bare_inputs, by_name
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime.batches import Batch
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.rolls import counting


class Intake(NamedTuple):
    vocabulary: Vocabulary
    preparation: Preparation

    def inputs(self, x: object) -> NDArray[Any]:
        preparation = self.preparation
        return preparation.inputs(self.vocabulary.inputs(bare_inputs(x, preparation.network)))

    def labelled(self, x: object, y: object, sequence: object = None) -> Batch:
        """Samples that must have labels or targets."""
        x, y, sequences = arranged(x, y, sequence, self.preparation.network)
        inputs = self.inputs(x)
        targets = self.preparation.targets(self.vocabulary.targets(y), len(inputs))
        return in_sequence(Batch.of(inputs, targets), sequences)

    def batch(self, x: object, y: object = None, sequence: object = None) -> Batch:
        """Samples that may have them."""
        if y is not None:
            return self.labelled(x, y, sequence)
        data = Batch.of(self.inputs(x))
        return data if sequence is None else in_sequence(data, Sequences.of(sequence, len(data)))

    def unscaled(self, x: object, y: object = None) -> Batch:
        """Samples in the network's order, but in their own types and units, to be measured."""
        network = self.preparation.network
        x, y = bare(x, y, network)
        rows = input_rows(self.vocabulary.inputs(x), network)
        if y is None:
            return Batch.of(rows)
        return Batch.of(rows, target_rows(self.vocabulary.targets(y), network, len(rows)))

    def scaled(self, data: Batch) -> Batch:
        """`labelled`, for what `unscaled` gave."""
        y = self.preparation.targets(data.y, len(data.x))
        return replace(data, x=self.preparation.inputs(data.x), y=y)

    def answers(self, outputs: NDArray[Any]) -> Any:
        """What `predict` gives for an engine's predictions."""
        return by_name(self.preparation.answers(outputs), self.preparation.network)


def arranged(
    x: object, y: object, sequence: object, network: Architecture
) -> tuple[Any, Any, Sequences | None]:
    """Inputs and labels with no names, and a label for each frame of any sequences."""
    if sequence is None:
        return *bare(x, y, network), None
    count = len(input_rows(x := bare_inputs(x, network), network)) if network.inputs else None
    sequences = Sequences.of(sequence, count or len(bare(x, y, network)[1]))
    return *bare(x, sequences.by_frame(y), network), sequences


def in_sequence(data: Batch, sequences: Sequences | None) -> Batch:
    """All of some data, with its rows put sequence after sequence."""
    if sequences is None:
        return data
    return replace(data, rows=sequences.rows, ages=counting(sequences.lengths))


def check_sequences(network: Architecture, sequence: object) -> None:
    if network.delays and sequence is None:
        raise DataError(
            "the network has a delay, so it needs to know which rows are frames of one sequence; "
            "give an id for each row, as sequence=ids or in a data file's array `sequence`"
        )
