"""The selection rule, which chooses one of a study's trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from diffpc_compiler.errors import TuneError
from diffpc_compiler.tuning.trials import Outcome, Trial


@dataclass(frozen=True)
class SelectionRule:
    """The rule: choose the cheapest trial within budget whose score ties with the best."""

    max_ticks: int | None = None
    max_bits: float | None = None
    tolerance: float | None = None
    """The margin below the best score that counts as a tie. None means one standard error."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise TuneError(f"{name} must be a number, 0 or more, not {value!r}")

    def excess(self, outcome: Outcome) -> float:
        """The share of an outcome's costs that is over budget, or 0 if it is within."""
        pairs = (outcome.ticks, self.max_ticks), (outcome.bits_per_neuron, self.max_bits)
        return sum(1 - most / spent for spent, most in pairs if most is not None and spent > most)

    def choose(self, trials: Sequence[Trial]) -> tuple[Trial | None, str]:
        """The chosen trial, or None if none will do, and the reason."""
        scored = [(trial, trial.outcome) for trial in trials if trial.outcome]
        if not scored:
            return None, f"every trial failed. The first: {trials[0].error}"
        if not (allowed := [pair for pair in scored if not self.excess(pair[1])]):
            ticks = min(outcome.ticks for _, outcome in scored)
            bits = min(outcome.bits_per_neuron for _, outcome in scored)
            return None, (
                f"no trial is within budget: the fewest ticks were {ticks}, and the fewest bits "
                f"a neuron {bits:.3g}. Raise --max-ticks or --max-bits, or search other values"
            )

        leader, best = max(allowed, key=lambda pair: pair[1].objective)
        margin = best.standard_error if self.tolerance is None else self.tolerance
        # Scores are ratios of counts, and one that is exactly `margin` behind must not round out.
        tied = [
            pair for pair in allowed if best.objective - pair[1].objective <= margin * (1 + 1e-9)
        ]
        chosen, _ = min(tied, key=lambda pair: (pair[1].cost, -pair[1].objective))
        among = "" if len(allowed) == len(scored) else " within budget"
        if len(tied) == 1:
            return chosen, f"it has the best validation score{among}"
        gap = f"{margin:.3g} in loss" if best.score.accuracy is None else f"{margin:.2%}"
        return chosen, (
            f"it is the cheapest of the {len(tied)} trials that score within {gap} "
            f"of the best{among}, trial {leader.number}"
        )
