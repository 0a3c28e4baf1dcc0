"""Float PC, and comparing a fixed-point run with it, with another run, and with the rule.

Nothing here needs Hypothesis. `diffpc verify` and `diffpc_compiler.testing` build on it.
"""

from typing import TYPE_CHECKING

from diffpc_compiler.support.lazy import lazy_exports

if TYPE_CHECKING:
    from diffpc_compiler.equivalence.distance import compare_with_float
    from diffpc_compiler.equivalence.recording import record

__all__ = ["compare_with_float", "record"]
# These two load Numba, which the oracle beside them does not need.
__getattr__ = lazy_exports(__name__, compare_with_float="distance", record="recording")
