"""From the data that users give to a run that is ready to start.

Whatever can be refused is checked before the learner takes any name or scaling from the data.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from diffpc_compiler.data import Samples, split_indices
from diffpc_compiler.data.loaders import Loader, is_loader
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend.trainability import check_targets, check_trainable
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.loaded_batches import LoadedBatches
from diffpc_compiler.learning.measuring import is_measurable
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.intake import Intake
from diffpc_compiler.runtime.preparation import Preparation

SETTLED = 256
"""`partial_fit` measures its data afresh at each call, until it has seen this many samples."""
NO_LABELS = "the samples have no labels; give a class number or target for each"


@dataclass(frozen=True)
class FirstSamples:
    """The few that `partial_fit` has seen, and the preparation that it began with."""

    unscaled: Batch
    preparation: Preparation


def whole_run(
    learner: Learner, x: object, y: object, validation: Any, epochs: int | None
) -> ShuffledBatches:
    """The run of `fit`, on arrays or, with no `y`, on a loader."""
    loader = None
    if y is None and not is_loader(x):
        raise DataError(f"{NO_LABELS}, or wrap a data set of pairs in a DataLoader")
    if y is None:
        loader = Loader.read(x, learner.network, learner.vocabulary)
        intake, x, y = learner.naming(loader.vocabulary, loader.labels), loader.x, loader.y
    else:
        intake = learner.naming(learner.vocabulary.with_columns_of(x, y), y)
    unscaled, held_rows = intake.unscaled(x, y), None
    if isinstance(validation, Real) and validation:
        if loader:
            raise DataError(
                "a loader cannot be split; give validation as (x, y), or another loader"
            )
        rows, held_rows = split_indices(Samples(unscaled.x, unscaled.y), float(validation), seed=0)
        unscaled = replace(unscaled, rows=rows)
    intake = learner.measuring(intake, unscaled)
    data = intake.scaled(unscaled)
    held_out = _held_out(intake, validation) if held_rows is None else replace(data, rows=held_rows)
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
    learner: Learner, x: object, y: object, classes: object, first: FirstSamples | None
) -> tuple[ShuffledBatches, FirstSamples | None]:
    """The run of `partial_fit`, and what the next call needs of the samples so far."""
    if y is None:
        raise DataError(NO_LABELS)
    vocabulary = learner.vocabulary.with_columns_of(x, y)
    intake = learner.naming(learner.naming(vocabulary, classes).vocabulary, y)
    seen = unscaled = intake.unscaled(x, y)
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


def labelled(intake: Intake, x: object, y: object) -> Batch:
    """`Intake.labelled`, but with no `y`, `x` may be a loader."""
    if y is None and is_loader(x):
        loader = Loader.read(x, intake.preparation.network, intake.vocabulary, whole=True)
        x, y = loader.x, loader.y
    return intake.labelled(x, y)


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
        return intake.labelled(validation.x, validation.y)
    if is_loader(validation):
        return labelled(intake, validation, None)
    if isinstance(validation, tuple | list) and len(validation) == 2:
        return intake.labelled(*validation)
    raise DataError("validation is a fraction to hold out, or a pair (x, y), or a loader")
