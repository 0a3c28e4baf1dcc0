"""What `diffpc stream` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from diffpc_compiler.data.clips import Clips
from diffpc_compiler.learning.sequences import ClipTrainer, Tally, forgetting, per_frame
from diffpc_compiler.network import Network
from diffpc_compiler.runtime.scores import Score

SPIKES = ("priming", "activity", "error")


def notes(network: Network, clips: Clips) -> Iterator[str]:
    """Notes on settings and data that will run, but perhaps not as they were meant."""
    learn = network.settings.learn
    if learn.kind == "adamw":
        yield f"a stream takes plain gradient steps, not AdamW's, at learn.lr = {learn.lr:g}"
    if not clips.test:
        yield "no frames are held out, so there is no test score"


def summarize(
    trainer: ClipTrainer, score: Score | None, matrix: Sequence[Sequence[float | None]] | None
) -> dict[str, Any]:
    """The object that --json prints. Its costs are means over every frame of every epoch."""
    tallies, costs = trainer.tallies, per_frame(trainer.tallies)
    summary = {
        "target": trainer.model.target.name,
        "seed": trainer.model.seed,
        "test_accuracy": score and score.accuracy,
        "test_loss": score and score.loss,
        "test_samples": score.samples if score else 0,
        "online_accuracy": _accuracy(tallies[-1].score),
        "frames": sum(tally.frames for tally in tallies),
        "frames_learnt": sum(tally.costs["learnt"] for tally in tallies),
        "steps_per_frame": costs["steps"],
        "spikes_per_frame": {kind: costs[f"{kind}_spikes"] for kind in SPIKES},
        "weight_updates_per_frame": costs["weight_updates"],
        "latency_ms": {
            "mean": 1e3 * costs["seconds"],
            "max": 1e3 * max(t.longest for t in tallies),
        },
        "frames_per_second": 1 / costs["seconds"],
        "epochs": [
            {
                "test_accuracy": _accuracy(tally.test),
                "online_accuracy": _accuracy(tally.score),
                "weight_updates_per_frame": per_frame([tally])["weight_updates"],
            }
            for tally in tallies
        ],
        "skipped": trainer.reader.skipped,
    }
    return summary | ({"task_accuracy": matrix, "forgetting": forgetting(matrix)} if matrix else {})


def describe_epoch(number: int, tally: Tally) -> str:
    online = f"online {tally.score}; " if tally.score.samples else ""
    test = f"test {tally.test}; " if tally.test else ""
    updates = per_frame([tally])["weight_updates"]
    return f"epoch {number}: {online}{test}{updates:,.0f} updates a frame; {tally.seconds:.2f} s"


def describe(summary: dict[str, Any]) -> str:
    spikes = ", ".join(f"{n:,.0f} {kind}" for kind, n in summary["spikes_per_frame"].items())
    lines = [
        f"each frame: {summary['steps_per_frame']:.3g} steps, "
        f"{summary['weight_updates_per_frame']:,.0f} weight updates, spikes {spikes}",
        f"latency {summary['latency_ms']['mean']:.3g} ms, "
        f"or {summary['frames_per_second']:,.0f} frames a second",
    ]
    if summary["frames_learnt"] < summary["frames"]:
        lines.insert(0, f"learnt from {summary['frames_learnt']:,} of {summary['frames']:,} frames")
    if summary["test_accuracy"] is not None:
        lines.insert(0, f"test accuracy {summary['test_accuracy']:.2%}")
    elif summary["test_loss"] is not None:
        lines.insert(0, f"test loss {summary['test_loss']:.4g}")
    if matrix := summary.get("task_accuracy"):
        lines.append("accuracy on task" + "".join(f"{k + 1:>8}" for k in range(len(matrix))))
        for number, row in enumerate(matrix, 1):
            lines.append(f"{f'after task {number}':<16}" + "".join(map(_cell, row)))
        lines.append(f"{'forgetting':<16}{_cell(summary['forgetting'])}")
    return "\n".join(lines)


def _cell(share: float | None) -> str:
    return f"{'-':>8}" if share is None else f"{share:>8.1%}"


def _accuracy(score: Score | None) -> float | None:
    return score.accuracy if score and score.samples else None
