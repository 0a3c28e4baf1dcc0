"""Judging a finished run, at little cost to one that went well."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from diffpc_compiler.errors import RunError
from diffpc_compiler.learning.baseline import constant_score
from diffpc_compiler.learning.history import Epoch, Problem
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
    network = learner.network
    if not (constant := constant_score(network, data)):
        return ()
    tallied = Ending(network, epochs, epochs[-1].train, constant)
    spot = data[:: -(-len(data) // SPOT_CHECK)]
    with suppress(RunError):  # the run has finished, so an overflow here must not undo it
        if not tallied.problems() and not replace(tallied, final=learner.score(spot)).problems():
            return ()
        return replace(tallied, final=learner.score(data)).problems()
    return tallied.problems()
