"""Looking for a case that breaks a property, and shrinking it."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import InvalidGraph
from diffpc_compiler.testing import strategies
from diffpc_compiler.testing.case import Case

Cases: TypeAlias = st.SearchStrategy[Case] | Case | None
"""A strategy, one case, or None for `cases()`."""
Property: TypeAlias = Callable[[Case], str | None]
"""Says what is wrong with a case, or returns None."""

LEAST_SHARE = 0.2
"""A check fails if it could use less than this share of the cases that it drew."""
TINY_LAYERS, TINY_NEURONS = 3, 4
RESEEDINGS, FEW_SEEDS = 8, 4
SHRINKING_SECONDS = 15
"""Shrinking gets this much CPU time, so that a failure never keeps you waiting long."""


class Counterexample(AssertionError):
    """The smallest case found that breaks a property."""

    def __init__(self, case: Case, problem: str, examples: int = 1) -> None:
        super().__init__(
            f"{problem}\n\nThe smallest network found:\n\n{case.text}\n"
            f"To run it again, pass cases={case!r}"
        )
        self.case, self.problem = case, problem
        self.examples = examples
        """How many cases the search used, up to and including the first that failed."""


class Discard(Exception):
    """Raised by a property that a case cannot test."""


class _OutOfTime(BaseException):
    """Ends shrinking. Hypothesis would take an `Exception` for another failure."""


@contextmanager
def discarding_refusals() -> Iterator[None]:
    """A network that is refused is no failure, but a graph that is invalid is one."""
    try:
        yield
    except InvalidGraph:
        raise
    except CompileError as error:
        raise Discard(str(error)) from None


def check(
    prop: Property, cases: Cases = None, *, examples: int | None = None, seed: int = 0
) -> int:
    """Raise `Counterexample` unless the property holds. Returns the number of cases it held for.

    An exception in the property is a failure too. `examples` defaults to that of Hypothesis's
    current profile, which is 100 unless you change it.
    """
    __tracebackhide__ = True
    search = _Search(prop)
    if isinstance(cases, Case):
        cases = st.just(cases)

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples or hypothesis.settings().max_examples,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategies.cases() if cases is None else cases)
    def holds(case: Case) -> None:
        if time.process_time() >= search.deadline:
            raise _OutOfTime
        if search.is_repeat(case) or isinstance(outcome := search.outcome(case), Discard):
            hypothesis.reject()
        if outcome:
            raise Counterexample(outcome.case, outcome.problem)

    try:
        holds()
    except Counterexample as found:
        raise search.report(found) from None
    except _OutOfTime:
        raise search.report() from None
    except Unsatisfiable:
        pass
    discards = [outcome for outcome in search.outcomes.values() if outcome]
    drawn = len(search.outcomes)
    if drawn - len(discards) < max(1, LEAST_SHARE * drawn):
        raise AssertionError(
            f"{len(discards)} of {drawn} cases were discarded, so this check shows little. "
            f"Narrow `cases`.{f' The last reason was: {discards[-1]}' if discards else ''}"
        )
    return drawn - len(discards)


@dataclass
class _Search:
    """The outcome of each case so far. Draws repeat, above all in shrinking, but run once."""

    prop: Property
    outcomes: dict[Case, Counterexample | Discard | None] = field(default_factory=dict)
    failures: list[Case] = field(default_factory=list)
    deadline: float = math.inf
    needs_passes: bool = True
    """Once a failure has shown without its passes, shrinking runs every case without them."""

    def is_repeat(self, case: Case) -> bool:
        """Whether it adds little to the search for a first failure.

        Hypothesis follows a case with several that differ in one choice, and these would take half
        of the examples. Where seeds are drawn, such a variant is known by having the same ones.
        """
        if self.failures:
            return False
        seeds = [(each.weights.seed, each.inputs.seed) for each in self.outcomes]
        is_variant = seeds[-1:] == [(case.weights.seed, case.inputs.seed)]
        return case in self.outcomes or (is_variant and len(set(seeds)) > FEW_SEEDS)

    def outcome(self, case: Case) -> Counterexample | Discard | None:
        bare = replace(case, passes=())
        case = case if self.needs_passes else bare
        if case not in self.outcomes:
            outcome = self.outcomes[case] = self._run(case) or self._retry(case)
            if isinstance(outcome, Counterexample):
                if case.passes and isinstance(without := self._run(bare), Counterexample):
                    self.outcomes[case] = self.outcomes[bare] = without
                    self.needs_passes = False
                self.failures.append(case)
                self.deadline = min(self.deadline, time.process_time() + SHRINKING_SECONDS)
        return self.outcomes[case]

    def report(self, smallest: Counterexample | None = None) -> Counterexample:
        """The smallest failure, or else the latest, since shrinking tries only smaller cases."""
        outcomes = list(self.outcomes.values())
        failures = [each for each in outcomes if isinstance(each, Counterexample)]
        found, passed = smallest or failures[-1], outcomes[: outcomes.index(failures[0])]
        return Counterexample(found.case, found.problem, passed.count(None) + 1)

    def _retry(self, case: Case) -> Counterexample | None:
        """A failure with other seeds, if the case is a step towards a tiny network.

        Dropping a layer or a neuron changes the random weights, and may hide a bug by chance. So
        such a step gets more tries, with the recipes that first showed the bug.
        """
        if not self.failures or _excess(case) >= min(map(_excess, self.failures)):
            return None
        if case.network.settings != self.failures[-1].network.settings:
            return None
        first = replace(self.failures[0], text=case.text, passes=case.passes)
        tries = (self._run(first.reseeded(seed)) for seed in range(RESEEDINGS))
        return next((each for each in tries if isinstance(each, Counterexample)), None)

    def _run(self, case: Case) -> Counterexample | Discard | None:
        try:
            problem = self.prop(case)
        except Discard as discard:
            return discard.with_traceback(None)
        except InvalidGraph as error:
            problem = str(error)
        except Exception:
            problem = traceback.format_exc().strip()
        return Counterexample(case, problem) if problem else None


def _excess(case: Case) -> tuple[int, int]:
    """The layers, and then the neurons, that keep a network from being tiny."""
    layers = case.network.layers
    neurons = sum(max(0, layer.size - TINY_NEURONS) for layer in layers)
    return max(0, len(layers) - TINY_LAYERS), neurons
