"""Making the engines whose runs a check compares."""

from contextlib import suppress

from diffpc_compiler.backend import FixedPointEngine, FixedPointTarget
from diffpc_compiler.equivalence.recording import twin
from diffpc_compiler.errors import RunError
from diffpc_compiler.ir import PHASES, Graph
from diffpc_compiler.runtime import Batch


def fresh_twin(
    engine: FixedPointEngine, target: FixedPointTarget, graph: Graph
) -> FixedPointEngine:
    """A `twin` that makes its own masks, memories and own weights, so that a wrong one shows."""
    return twin(engine, target, graph.copy(), kept={})


def widen(engine: FixedPointEngine, batch: Batch) -> None:
    """Give the engine the formats that a model would widen to, and a machine that has not run."""
    with suppress(RunError):
        engine.run(batch, PHASES)
    engine.close()
