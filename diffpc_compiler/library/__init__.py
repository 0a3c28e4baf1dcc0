"""Passes that ship with the compiler. They use only what a pass of your own can use."""

from diffpc_compiler.library.faults import HardwareFaults
from diffpc_compiler.library.feedback_alignment import FeedbackAlignment
from diffpc_compiler.library.homeostasis import HomeostaticThresholds
from diffpc_compiler.library.pruning import MagnitudePruning
from diffpc_compiler.library.stochastic_firing import StochasticFiring

__all__ = [
    "FeedbackAlignment",
    "HardwareFaults",
    "HomeostaticThresholds",
    "MagnitudePruning",
    "StochasticFiring",
]
