"""What the commands print about a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.data import Samples
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.model import Model
from diffpc_compiler.runtime.scores import Score


@dataclass(frozen=True)
class Tested:
    """A model's score on some samples and, if they are sequences with one label each, on those."""

    samples: Score
    sequences: Score | None

    @classmethod
    def on(cls, model: Model, test: Samples) -> "Tested":
        evaluate = partial(model.evaluate, test.x, test.y, sequence=test.sequence)
        if test.sequence is None or test.y is None:
            return cls(evaluate(), None)
        _, firsts, numbers = np.unique(test.sequence, return_index=True, return_inverse=True)
        is_whole = np.array_equal(test.y, test.y[firsts[numbers]])
        return cls(evaluate(), evaluate(per_sequence=True) if is_whole else None)

    def __str__(self) -> str:
        whole = (
            f"\nby sequence, of {self.sequences.samples:,}: {self.sequences}"
            if self.sequences
            else ""
        )
        return f"test {self.samples}{whole}"


def summarize_test(model: Model, tested: Tested) -> dict[str, Any]:
    score, whole = tested.samples, tested.sequences
    summary: dict[str, Any] = {
        "target": model.target.name,
        "test_accuracy": score.accuracy,
        "test_loss": score.loss,
        "test_samples": score.samples,
    }
    if whole:
        summary["test_sequence_accuracy"] = whole.accuracy
        summary |= {"test_sequence_loss": whole.loss, "test_sequences": whole.samples}
    return summary


def summarize_training(model: Model, history: Sequence[Epoch], score: Tested) -> dict[str, Any]:
    """The figures of the last epoch, and the speed of all that were timed, if any was."""
    last, traffic = history[-1], history[-1].traffic
    timed = [epoch for epoch in history if epoch.seconds]
    samples, seconds = sum(e.train.samples for e in timed), sum(e.seconds for e in timed)
    return summarize_test(model, score) | {
        "seed": model.seed,
        "epochs": len(history),
        "train_accuracy": last.train.accuracy,
        "train_loss": last.train.loss,
        "validation_accuracy": last.validation and last.validation.accuracy,
        "validation_loss": last.validation and last.validation.loss,
        "problems": [vars(problem) for problem in last.problems],
        "samples_per_second": samples / seconds if timed else None,
        "error_spikes_per_neuron": traffic.error_spikes_per_neuron,
        "bits_per_neuron": traffic.bits_per_neuron,
        "spikes_per_sample": {
            layer.name: {
                "activity": traffic.activity_spikes[layer.name] / max(traffic.samples, 1),
                "error": traffic.error_spikes[layer.name] / max(traffic.samples, 1),
            }
            for layer in model.network.layers
        },
    }


def describe_training(summary: dict[str, Any], score: Tested) -> str:
    lines = [str(score)]
    if speed := summary["samples_per_second"]:
        lines += [f"{speed:,.0f} samples a second"]
    if any(summary["bits_per_neuron"].values()):
        bits = ", ".join(f"{b:.3g} {kind}" for kind, b in summary["bits_per_neuron"].items())
        lines += [f"bits a neuron in the last epoch: {bits}", "spikes a sample during relaxation:"]
        width = max(map(len, summary["spikes_per_sample"]))
        lines += [
            f"  {name:<{width}}  {spikes['activity']:9.2f} activity {spikes['error']:9.2f} error"
            for name, spikes in summary["spikes_per_sample"].items()
        ]
    return "\n".join(lines)
