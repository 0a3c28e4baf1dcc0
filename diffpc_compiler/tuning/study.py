"""A finished study, as an object, a table and JSON."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from diffpc_compiler.passes import Pipeline
from diffpc_compiler.tuning.selection import SelectionRule
from diffpc_compiler.tuning.trials import Outcome, Trial


@dataclass(frozen=True)
class Study:
    trials: list[Trial]
    rule: SelectionRule
    chosen: Trial | None
    """The chosen trial, or None if every trial failed or was over budget."""
    reason: str
    """Why that trial was chosen, or why none was."""
    source: str | None = None
    """The network's text, with the chosen settings written into it."""
    final: Trial | None = None
    """The chosen trial again, trained on all the training data and scored on the test data."""
    passes: Pipeline | None = None
    """The chosen trial's passes, with their options, which `source` cannot hold."""

    def __str__(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows]
        return "\n".join([*lines, "", *self.conclusions()]).rstrip()

    @property
    def varied(self) -> list[str]:
        """The keys whose values differ between trials."""
        first = self.trials[0].settings
        return [key for key in first if any(t.settings[key] != first[key] for t in self.trials)]

    def table(self) -> list[list[str]]:
        """A heading, and a row for each trial."""
        keys, figures = self.varied, ["accuracy", "loss", "ticks", "error spikes", "bits"]
        rows = [
            [
                str(trial.number),
                *(trial.settings[key] for key in keys),
                *(_figures(trial.outcome) if trial.outcome else ["-"] * len(figures)),
                self._remark(trial),
            ]
            for trial in self.trials
        ]
        return [["trial", *keys, *figures, ""], *rows]

    def conclusions(self) -> list[str]:
        lines = [str(trial) for trial in self.trials if trial.error]
        if self.chosen:
            lines.append(f"chose {self.chosen.title}: {self.reason}")
        if self.passes and self.passes.text:
            lines.append(f"use the chosen network with --passes={shlex.quote(self.passes.text)}")
        if final := self.final:
            result = f"test {final.outcome.score}" if final.outcome else f"failed: {final.error}"
            lines.append(f"trained again on all the training data: {result}")
        return lines

    def to_json(self) -> dict[str, Any]:
        test = self.final and self.final.outcome and self.final.outcome.score
        return {
            "test_accuracy": test and test.accuracy,
            "test_loss": test and test.loss,
            "test_error": self.final and self.final.error,
            "chosen": self.chosen and _to_json(self.chosen),
            "passes": self.passes and self.passes.text,
            "reason": self.reason,
            "trials": [_to_json(trial) for trial in self.trials],
        }

    def _remark(self, trial: Trial) -> str:
        if not trial.outcome:
            return "failed"
        if self.rule.excess(trial.outcome):
            return "over budget"
        return "chosen" if trial is self.chosen else ""


def _figures(outcome: Outcome) -> list[str]:
    accuracy = outcome.score.accuracy
    return [
        "-" if accuracy is None else f"{accuracy:.2%}",
        f"{outcome.score.loss:#.4g}",
        str(outcome.ticks),
        f"{outcome.error_spikes_per_neuron:#.3g}",
        f"{outcome.bits_per_neuron:.2f}",
    ]


def _to_json(trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    costs = "ticks", "weight_bits", "error_spikes_per_neuron"
    return {
        "number": trial.number,
        "settings": {key: _typed(value) for key, value in trial.settings.items()},
        "validation_accuracy": outcome and outcome.score.accuracy,
        "validation_loss": outcome and outcome.score.loss,
        **{name: getattr(outcome, name, None) for name in costs},
        "total_bits_per_neuron": outcome and outcome.bits_per_neuron,
        "seconds": trial.seconds,
        "error": trial.error,
    }


def _typed(value: str) -> object:
    for kind in (int, float) if value[-1].isdigit() else ():
        with suppress(ValueError):
            return kind(value)
    return value
