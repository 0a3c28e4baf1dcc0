"""A graph compiler for spiking networks that learn by Difference Predictive Coding."""

from typing import TYPE_CHECKING

from diffpc_compiler.errors import (
    CompileError,
    DataError,
    DiffPCError,
    RunError,
    TrainingWarning,
    TuneError,
)
from diffpc_compiler.support.lazy import lazy_exports

if TYPE_CHECKING:
    from diffpc_compiler.api import compile, load
    from diffpc_compiler.backend.results import Run
    from diffpc_compiler.inference import Inference
    from diffpc_compiler.learning.history import Epoch, Problem
    from diffpc_compiler.model import Model
    from diffpc_compiler.runtime.scores import Score
    from diffpc_compiler.tuning.api import tune

__all__ = [
    "CompileError",
    "DataError",
    "DiffPCError",
    "Epoch",
    "Inference",
    "Model",
    "Problem",
    "Run",
    "RunError",
    "Score",
    "TrainingWarning",
    "TuneError",
    "compile",
    "load",
    "tune",
]


# Numba takes a while to import, and `diffpc check` does not need it.
__getattr__ = lazy_exports(
    __name__,
    compile="api",
    load="api",
    Model="model",
    tune="tuning.api",
    Epoch="learning.history",
    Inference="inference",
    Problem="learning.history",
    Run="backend.results",
    Score="runtime.scores",
)
