"""What a run was given. Two runs with the same recipe end with the same bits."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import zip_longest
from typing import Any

from numpy.typing import NDArray

from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.loaded_batches import LoadedBatches
from diffpc_compiler.passes import Pass
from diffpc_compiler.passes.spelling import name_in, options_in
from diffpc_compiler.runtime import Batch
from diffpc_compiler.storage.model_file import Saved, crc
from diffpc_compiler.storage.restoring import snapshot
from diffpc_dsl import SourceError

START = "starting weights"


def recipe_of(run: ShuffledBatches) -> dict[str, str]:
    """The network, the passes and the seed complete it, and a file holds those anyway."""
    model, target, held_out = run.learner, run.learner.target, run.held_out
    own = repr(target) if is_dataclass(target) else target.name
    return {
        "epochs": str(run.course.epochs),
        # Fixed-point targets agree bit for bit, so one may finish what another began.
        "arithmetic": "fixed point" if model.formats else own,
        "validation": "none" if held_out is None else _describe(held_out),
        "data": _describe_training(run),
        START: _fingerprint(model, snapshot(model).tensors),
    }


def difference(model: Learner, recipe: Mapping[str, str], saved: Saved) -> str | None:
    """The first way in which the saved run is not this one."""
    theirs, ours = saved.header, snapshot(model).header
    if theirs.recipe is None:
        return "it does not record how it was trained"
    for there, here in zip_longest(
        _respelled(theirs.network).splitlines(), ours.network.splitlines()
    ):
        if there != here:
            return f"it has `{there}` where this run has `{here}`"
    pairs: dict[str, tuple[object, object]] = {"seed": (theirs.seed, ours.seed)}
    for text, step in zip_longest(theirs.passes, model.passes):
        if not (text and step and _records(text, step)):
            pairs["passes"] = theirs.passes, ours.passes
    pairs |= {key: (theirs.recipe.get(key), value) for key, value in recipe.items()}
    if recipe[START] == _fingerprint(model, saved.tensors):
        del pairs[START]  # this is the very model that was stopped, or was loaded from the file
    changes = (f"{key}: {a} there, {b} here" for key, (a, b) in pairs.items() if a != b)
    return next(changes, None)


def _records(text: str, step: Pass) -> bool:
    """Whether a file's text is of this pass, in today's spelling or an older one. 1 is 1.0."""
    if text in (step.spelling, step.name + repr(vars(step))):
        return True
    try:
        return (name_in(text), options_in(text)) == (step.name, options_in(step.spelling))
    except CompileError:
        return False


def _respelled(network: str) -> str:
    """The text as this version writes it. An older file lacks the settings added since."""
    try:
        return format_network(parse_network(network))
    except SourceError:
        return network


def _describe_training(run: ShuffledBatches) -> str:
    """A loader may shuffle and augment, so only its size is known."""
    if isinstance(run, LoadedBatches):
        return f"{run.loader.samples} samples in {run.loader.batches} batches"
    return _describe(run.data, *run.learner.setup.preparation.arrays().values())


def _describe(data: Batch, *scaling: NDArray[Any]) -> str:
    assert data.y is not None
    arrays = [data.x, data.y, data.rows, *scaling, *([] if data.ages is None else [data.ages])]
    return f"{len(data)} samples (CRC {crc(arrays):08x})"


def _fingerprint(model: Learner, tensors: Mapping[str, NDArray[Any]]) -> str:
    return f"CRC {crc(tensors[name] for name in model.setup.parameters if name in tensors):08x}"
