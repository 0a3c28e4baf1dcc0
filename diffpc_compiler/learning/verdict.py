"""Judging a finished run, at little cost to one that went well."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from diffpc_compiler.equivalence.distance import cosine
from diffpc_compiler.equivalence.float_target import FloatEngine
from diffpc_compiler.errors import RunError
from diffpc_compiler.learning.baseline import constant_score
from diffpc_compiler.learning.history import Epoch, Problem
from diffpc_compiler.learning.lanes import in_context
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.problems import Ending
from diffpc_compiler.runtime import Batch

SPOT_CHECK = 256
"""A run that shows no problem is scored on at most this many samples."""


def judge(learner: Learner, data: Batch, epochs: Sequence[Epoch]) -> tuple[Problem, ...]:
    """What is wrong with the model that these epochs on this data have left.

    The last epoch's tally lags the weights and suffers from dropout, and a spot check is noisy.
    So either only raises a suspicion, which the score on all the data settles.
    """
    network, preparation = learner.network, learner.setup.preparation
    if network.has_latents and network.inputs:  # whose predictions are only a part of the model
        return ()
    if not (constant := constant_score(preparation, data)):
        return ()
    tallied = Ending(network, epochs, epochs[-1].train, constant, preparation.output.is_measured)
    with suppress(RunError):  # the run has finished, so an overflow here must not undo it
        spot = in_context(
            learner.engine, data, np.arange(0, len(data), -(-len(data) // SPOT_CHECK))
        )
        if tallied.may_be_misled:
            tallied = replace(tallied, cosines=_backprop_cosines(learner, spot))
        if not tallied.problems() and not replace(tallied, final=learner.score(spot)).problems():
            return ()
        return replace(tallied, final=learner.score(data)).problems()
    return tallied.problems()


def _backprop_cosines(learner: Learner, batch: Batch) -> dict[str, float]:
    """For each hidden layer's first weight. One with no update is another check's to find."""
    network, ours = learner.network, learner.engine.gradients(batch)
    wanted = FloatEngine.beside(learner.engine, "backprop").gradients(batch)
    names = {c.target: c.weight for c in reversed(network.connections) if c.weight}
    hidden = (layer.name for layer in network.hidden if layer.name in names)
    cosines = {layer: cosine(ours[names[layer]], wanted[names[layer]]) for layer in hidden}
    return {layer: found for layer, found in cosines.items() if found}
