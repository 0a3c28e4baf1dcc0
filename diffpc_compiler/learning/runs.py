"""From the data that users give to a run that is ready to start.

Whatever can be refused is checked before the learner takes any name or scaling from the data.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data import Samples, split_indices
from diffpc_compiler.data.loaders import Loader, is_loader
from diffpc_compiler.data.named import bare_inputs
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend.trainability import check_targets, check_trainable
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.loaded_batches import LoadedBatches
from diffpc_compiler.learning.measuring import is_measurable
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.intake import Intake, arranged, check_sequences, in_sequence
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.rolls import counting

SETTLED = 256
"""`partial_fit` measures its data afresh at each call, until it has seen this many samples."""
NO_LABELS = "the samples have no labels; give a class number or target for each"


@dataclass(frozen=True)
class FirstSamples:
    """The few that `partial_fit` has seen, and the preparation that it began with."""

    unscaled: Batch
    preparation: Preparation


def whole_run(
    learner: Learner, x: object, y: object, sequence: object, validation: Any, epochs: int | None
) -> ShuffledBatches:
    """The run of `fit`, on arrays or, with no `y`, on a loader."""
    loader = sequences = None
    if y is None and not is_loader(x):
        bare_inputs(x, learner.network)
        raise DataError(f"{NO_LABELS}, or wrap a data set of pairs in a DataLoader")
    check_sequences(learner.network, sequence)
    if y is None:
        _check_no_ids(sequence)
        loader = Loader.read(x, learner.network, learner.vocabulary)
        intake, x, y = learner.naming(loader.vocabulary, loader.labels), loader.x, loader.y
    else:
        x, y, sequences = arranged(x, y, sequence, learner.network)
        intake = learner.naming(learner.vocabulary.with_columns_of(x, y), y)
    unscaled, held = in_sequence(intake.unscaled(x, y), sequences), None
    if isinstance(validation, Real) and validation:
        if loader:
            raise DataError(
                "a loader cannot be split; give validation as (x, y), or another loader"
            )
        samples = Samples(unscaled.x, unscaled.y, sequences.numbers if sequences else None)
        unscaled, held = (_only(unscaled, r) for r in split_indices(samples, float(validation), 0))
    intake = learner.measuring(intake, unscaled)
    data = intake.scaled(unscaled)
    held_out = replace(held, x=data.x, y=data.y) if held else _held_out(intake, validation)
    _begin(learner, intake, unscaled, data)
    learn = learner.network.settings.learn
    batches = loader.batches if loader else -(-len(data) // learn.batch)
    course = Course(
        learn,
        learn.epochs_for(batches, learner.network.depth) if epochs is None else epochs,
        batches,
    )
    if loader:
        return LoadedBatches(learner, data, held_out, course, loader)
    return ShuffledBatches(learner, data, held_out, course)


def partial_run(
    learner: Learner,
    x: object,
    y: object,
    sequence: object,
    classes: object,
    first: FirstSamples | None,
) -> tuple[ShuffledBatches, FirstSamples | None]:
    """The run of `partial_fit`, and what the next call needs of the samples so far."""
    if y is None:
        raise DataError(NO_LABELS)
    check_sequences(learner.network, sequence)
    x, y, sequences = arranged(x, y, sequence, learner.network)
    vocabulary = learner.vocabulary.with_columns_of(x, y)
    intake = learner.naming(learner.naming(vocabulary, classes).vocabulary, y)
    seen = unscaled = in_sequence(intake.unscaled(x, y), sequences)
    if first and first.unscaled.has_classes == unscaled.has_classes:
        seen = Batch.joined([first.unscaled, unscaled])
        intake = Intake(intake.vocabulary, first.preparation)
    before, intake = intake.preparation, learner.measuring(intake, seen)
    _begin(learner, intake, unscaled, data := intake.scaled(unscaled))
    learn = learner.network.settings.learn
    course = Course(learn, 1, -(-len(data) // learn.batch), earlier=learner.optimizer.steps)
    is_early = len(seen) < SETTLED and is_measurable(learner.network, before)
    first = FirstSamples(Batch.joined([seen]), before) if is_early else None
    return ShuffledBatches(learner, data, None, course), first


def labelled(intake: Intake, x: object, y: object, sequence: object = None) -> Batch:
    """`Intake.labelled`, but with no `y`, `x` may be a loader."""
    if y is None and is_loader(x):
        _check_no_ids(sequence)
        loader = Loader.read(x, intake.preparation.network, intake.vocabulary, whole=True)
        x, y = loader.x, loader.y
    return intake.labelled(x, y, sequence)


def _check_no_ids(sequence: object) -> None:
    if sequence is not None:
        raise DataError("sequence ids number the rows of arrays; give x and y, and not a loader")


def _only(data: Batch, rows: NDArray[Any]) -> Batch:
    """Some of its rows. What is left of a sequence must be one run, and starts afresh."""
    if data.ages is None:
        return replace(data, rows=rows)
    is_kept = np.isin(data.rows, rows)
    lengths = np.bincount((data.ages == 0).cumsum()[is_kept])
    return replace(data, rows=data.rows[is_kept], ages=counting(lengths))


def _begin(learner: Learner, intake: Intake, unscaled: Batch, data: Batch) -> None:
    if unscaled.y is not None and not (targets := intake.preparation.output).is_identity:
        targets.check_near(targets.centred(unscaled.y), "targets")
    learner.check_target(is_learning=True)
    check_trainable(learner.network)
    check_targets(learner.network, data.y)
    learner.adopt(intake)


def _held_out(intake: Intake, validation: Any) -> Batch | None:
    if validation is None or isinstance(validation, Real):
        return None
    if isinstance(validation, Samples):
        validation = validation.x, validation.y, validation.sequence
    elif is_loader(validation):
        validation = validation, None
    if not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise DataError(
            "validation is a fraction to hold out, or a pair (x, y), or (x, y, sequence), "
            "or a loader"
        )
    check_sequences(intake.preparation.network, validation[2] if validation[2:] else None)
    return labelled(intake, *validation)
