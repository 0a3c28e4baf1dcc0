"""The passes, one a file. `pipeline.DEFAULT` gives their order."""

from diffpc_compiler.passes.base import Pass, check_range
from diffpc_compiler.passes.pipeline import Passes, lower, resolve

__all__ = ["Pass", "Passes", "check_range", "lower", "resolve"]
