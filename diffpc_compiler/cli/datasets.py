"""Which part of a data set a command trains or measures on."""

import sys
from dataclasses import dataclass

from diffpc_compiler.data import Dataset, Samples, as_inputs, as_targets, split
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Network

HELD_OUT = 0.2


@dataclass
class Untrained:
    """A network that has met no data, for `load_for`."""

    network: Network
    classes: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None


def test_part(dataset: Dataset) -> Samples:
    """The test part, or all the data if it is not divided."""
    samples = dataset.test or dataset.train
    assert samples
    return samples


def training_and_test(dataset: Dataset, name: str, network: Network) -> tuple[Samples, Samples]:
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
    try:  # now, and not after the training
        as_targets(test.y, network, len(as_inputs(test.x, network)))
    except DataError as error:
        raise DataError(f"in the test part of {name}, {error}") from None
    return training, test
