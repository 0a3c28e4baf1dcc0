"""The passes, one a file. `pipeline.DEFAULT` gives their order."""

from diffpc_compiler.passes.base import Pass, check_range
from diffpc_compiler.passes.pipeline import lower
from diffpc_compiler.passes.resolving import Passes, Pipeline, configure, resolve

__all__ = ["Pass", "Passes", "Pipeline", "check_range", "configure", "lower", "resolve"]
