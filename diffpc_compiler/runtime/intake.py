"""`Intake`: the one way in which users' data becomes batches, here and in emitted code."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from diffpc_compiler.data.conform import input_rows, target_rows
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.runtime.batches import Batch
from diffpc_compiler.runtime.preparation import Preparation


class Intake(NamedTuple):
    vocabulary: Vocabulary
    preparation: Preparation

    def inputs(self, x: object) -> NDArray[Any]:
        return self.preparation.inputs(self.vocabulary.inputs(x))

    def labelled(self, x: object, y: object) -> Batch:
        """Samples that must have labels or targets."""
        inputs = self.inputs(x)
        return Batch.of(inputs, self.preparation.targets(self.vocabulary.targets(y), len(inputs)))

    def batch(self, x: object, y: object = None) -> Batch:
        """Samples that may have them."""
        return Batch.of(self.inputs(x)) if y is None else self.labelled(x, y)

    def unscaled(self, x: object, y: object = None) -> Batch:
        """Samples in the network's order, but in their own types and units, to be measured."""
        network = self.preparation.network
        rows = input_rows(self.vocabulary.inputs(x), network)
        if y is None:
            return Batch.of(rows)
        return Batch.of(rows, target_rows(self.vocabulary.targets(y), network, len(rows)))

    def scaled(self, data: Batch) -> Batch:
        """`labelled`, for what `unscaled` gave."""
        y = self.preparation.targets(data.y, len(data.x))
        return Batch(self.preparation.inputs(data.x), y, data.rows)
