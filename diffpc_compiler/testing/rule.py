"""`check_equivalence`: a pipeline against float PC and the rule's invariants."""

from itertools import chain

from diffpc_compiler.backend import FixedPointEngine
from diffpc_compiler.equivalence import compare_with_float, record
from diffpc_compiler.equivalence.invariants import broken_invariants
from diffpc_compiler.passes import Passes
from diffpc_compiler.testing.case import Case
from diffpc_compiler.testing.search import Cases, Discard, check, discarding_refusals


def check_equivalence(
    passes: Passes = None, cases: Cases = None, *, examples: int | None = None, seed: int = 0
) -> int:
    """Raise `Counterexample` unless what the passes make is DiffPC.

    Its states and errors in every cycle, and its weight updates, must be within the derived bound
    of lagged float PC, and it must keep the rule's invariants.
    """
    __tracebackhide__ = True

    def is_diffpc(case: Case) -> str | None:
        with discarding_refusals():
            engine = case.engine("reference", passes)
        return departure(engine, case)

    return check(is_diffpc, cases, examples=examples, seed=seed)


def departure(engine: FixedPointEngine, case: Case) -> str | None:
    """The first way in which the engine's run of the case is not DiffPC."""
    run = record(engine, case.batch, trace="ticks")
    if run.fault:
        raise Discard(f"the run stops with: {run.fault}")
    problem = next(chain(compare_with_float(run).excesses, broken_invariants(run)), None)
    return problem and f"The run departs from the rule: {problem}"
