"""A graph compiler for spiking networks that learn by Difference Predictive Coding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from diffpc_compiler.errors import CompileError, DataError, DiffPCError, RunError, TuneError

if TYPE_CHECKING:
    from diffpc_compiler.api import compile, load
    from diffpc_compiler.model import Model
    from diffpc_compiler.results import Epoch, Run, Score
    from diffpc_compiler.tuning.api import tune

__all__ = [
    "CompileError",
    "DataError",
    "DiffPCError",
    "Epoch",
    "Model",
    "Run",
    "RunError",
    "Score",
    "TuneError",
    "compile",
    "load",
    "tune",
]
_HOMES = {"compile": "api", "load": "api", "Model": "model", "tune": "tuning.api"}


def __getattr__(name: str) -> Any:
    """Numba takes a while to import, and `diffpc check` does not need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'results')}"), name)
