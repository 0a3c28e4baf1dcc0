"""What training records of each epoch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from diffpc_compiler.backend.results import Traffic
from diffpc_compiler.runtime.scores import Score


@dataclass(frozen=True)
class Problem:
    """A reason to distrust the model that a run has left."""

    kind: Literal["collapsed", "no_error", "no_better_than_constant", "misled"]
    message: str
    layer: str | None = None
    hint: str | None = None

    def __str__(self) -> str:
        return f"{self.message}. {self.hint}" if self.hint else self.message


@dataclass(frozen=True)
class Epoch:
    """One pass over the training data. `train` scores each batch just before it is learnt."""

    number: int
    train: Score
    traffic: Traffic
    seconds: float = field(default=0.0, compare=False)
    validation: Score | None = None
    problems: tuple[Problem, ...] = field(default=(), compare=False)
    """The verdict on a run, in the last epoch that `fit` returns."""

    def __str__(self) -> str:
        validation = f"; validation {self.validation}" if self.validation else ""
        time = f"; {self.seconds:.2f} s" if self.seconds else ""
        return (
            f"epoch {self.number}: {self.train}{validation}; "
            f"{self.traffic.error_spikes_per_neuron:.3g} error spikes a neuron{time}"
        )

    def to_json(self) -> dict[str, Any]:
        """All but the time and the verdict, so that the same training gives the same file."""
        return {
            "number": self.number,
            "train": vars(self.train),
            "traffic": vars(self.traffic),
            "validation": self.validation and vars(self.validation),
        }

    @property
    def is_possible(self) -> bool:
        """Whether training could have given these counts. A file may hold any."""
        t, scores = self.traffic, [self.train, self.validation or self.train]
        counts = [t.neurons - 1, t.samples]
        counts += [
            n for c in (t.priming_bits, t.activity_spikes, t.error_spikes) for n in c.values()
        ]
        for score in scores:
            counts += [score.samples - 1, score.correct or 0, score.samples - (score.correct or 0)]
        return all(0 <= count < 2**63 for count in counts)
