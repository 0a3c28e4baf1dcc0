"""What the commands print about a model."""

from collections.abc import Sequence
from typing import Any

from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.model import Model
from diffpc_compiler.runtime.scores import Score


def summarize_test(model: Model, score: Score) -> dict[str, Any]:
    return {
        "target": model.target.name,
        "test_accuracy": score.accuracy,
        "test_loss": score.loss,
        "test_samples": score.samples,
    }


def summarize_training(model: Model, history: Sequence[Epoch], score: Score) -> dict[str, Any]:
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


def describe_training(summary: dict[str, Any], score: Score) -> str:
    lines = [f"test {score}"]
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
