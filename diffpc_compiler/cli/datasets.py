"""Which part of a data set a command trains or measures on."""

import sys
from dataclasses import dataclass, field

from diffpc_compiler.data import Dataset, Samples, split
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.intake import check_sequences

HELD_OUT = 0.2


@dataclass
class Untrained:
    """A network that has met no data, for `load_for`."""

    network: Network
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def test_part(dataset: Dataset) -> Samples:
    """The test part, or all the data if it is not divided."""
    samples = dataset.test or dataset.train
    assert samples
    return samples


def training_and_test(dataset: Dataset, name: str) -> tuple[Samples, Samples]:
    """Both parts. Without a labelled test part, every command holds out the same samples."""
    training, test = dataset.train, dataset.test
    if training is None:
        raise DataError(f"{name} has only test data; add a training part")
    if training.y is None:
        raise DataError(f"{name} has no labels; give a class or a target for each sample")
    if test is None or test.y is None:
        part = "labels in its test part" if test else "test part"
        training, test = split(training, HELD_OUT, seed=0)
        print(f"{name} has no {part}, so {len(test):,} samples are held out", file=sys.stderr)
    return training, test


def check_test(model: Model, training: Samples, test: Samples, name: str) -> None:
    """Refuse now, and not after the training, a test part that the model could not take."""
    check_sequences(model.network, training.sequence)
    intake = model.naming(model.vocabulary, training.y)
    intake = model.measuring(intake, intake.unscaled(training.x, training.y))
    try:
        check_sequences(model.network, test.sequence)
        intake.labelled(test.x, test.y)
    except DataError as error:
        intake.labelled(training.x, training.y)  # whose own fault, if it has one, comes first
        raise DataError(f"in the test part of {name}, {error}") from None


def batch_for(model: Model, samples: Samples) -> Batch:
    """The samples as the engine takes them. A model that has met no data is scaled to these."""
    preparation = model.setup.preparation
    if not (preparation.input if model.network.inputs else preparation.output).is_measured:
        model.prepare(samples.x, samples.y)
    return model.intake.batch(samples.x, samples.y, samples.sequence)
