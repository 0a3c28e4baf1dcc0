"""Runs that end without an error, but with a bad model. Each kind is a named check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from diffpc_compiler.learning.history import Epoch, Problem
from diffpc_compiler.network import Layer, Network, SquaredError
from diffpc_compiler.runtime.scores import Score

FITS_CLASSES, FITS_VALUES = 0.01, 0.05
"""A network fits its data if it keeps at most this share of the constant's mistakes, or loss."""
BARELY, CLEARLY = 0.99, 0.9
"""The shares of the constant's loss below which a loss is barely, and clearly, better."""
COLLAPSE = 0.1
"""A run has collapsed if it has lost this share of its best lead over the constant."""
UNFITTED, LEAST_COSINE = 1 / 3, 0.75
"""A run is misled if it keeps this share of the constant's mistakes, and its updates are further
than this from backprop's. On speech and CIFAR-10, each run below it lost 4 points or more."""
MORE_TICKS, MOST_TICKS = 4, 16
"""How far a hint raises `schedule.n`, and the most that it suggests."""
FEW_STEPS, ENOUGH_STEPS = 50, 300
"""A run of fewer steps than the first is told to take the second."""
LARGE_LOSS = 10
"""Each output's loss exceeds this only if the targets are far from the weights' starting scale."""


@dataclass(frozen=True)
class Ending:
    """How a run ended. Scores are on its training data."""

    network: Network
    epochs: Sequence[Epoch]
    final: Score
    constant: Score
    is_scaled: bool = False
    """Whether its targets were measured, so that their size cannot be at fault."""
    cosines: Mapping[str, float] = field(default_factory=dict)
    """Between each hidden layer's last update and backprop's, where the run `may_be_misled`."""

    @property
    def may_be_misled(self) -> bool:
        """Whether it is far from fitting, under a rate that the text set for the paper's energy."""
        network, infer = self.network, self.network.settings.infer
        return (
            (infer.predictions, infer.precision) == ("live", 1)
            and bool(network.set_rates)
            and not network.has_latents
            and _badness(self.final) > UNFITTED * _badness(self.constant)
        )

    def problems(self) -> tuple[Problem, ...]:
        checks = collapsed, heard_no_error, no_better_than_constant, misled
        return tuple(problem for check in checks if (problem := check(self)))


def collapsed(run: Ending) -> Problem | None:
    """It learnt, and then lost much of its lead: in accuracy, or for regression in loss."""
    best = min(run.epochs, key=lambda epoch: _badness(epoch.train))
    lead = _badness(run.constant) - _badness(best.train)
    lost = _badness(run.final) - _badness(best.train)
    noise = COLLAPSE * run.constant.loss if run.final.accuracy is None else _chance(run.final)
    if not (
        _beats(best.train, run.constant)
        and lost > max(COLLAPSE * lead, noise)
        and run.final.loss > best.train.loss
    ):
        return None
    learn = run.network.settings.learn
    hint = f"Try smaller steps: --set learn.lr={learn.lr / 10:g}"
    return Problem(
        "collapsed",
        f"training collapsed: it reached {best.train} in epoch {best.number}, "
        f"but ended at {run.final}",
        hint=hint if learn.kind == "adamw" else None,
    )


def heard_no_error(run: Ending) -> Problem | None:
    """No error spike reached a layer in the last epoch. It names the one nearest the output."""
    network, last = run.network, run.epochs[-1]
    if not last.traffic.samples or _fits(run.final, run.constant):  # floats send no spikes
        return None
    for layer in reversed(network.hidden):
        above = [network.layer(c.target) for c in network.above(layer.name)]
        learns = layer.learn and any(c.weight for c in network.into(layer.name))
        if learns and not any(last.traffic.error_spikes[sender.name] for sender in above):
            return Problem(
                "no_error",
                f"layer '{layer.name}' heard no error in epoch {last.number}, so it could not "
                f"learn, though the network does not fit its data yet ({run.final})",
                layer.name,
                _finer_thresholds(network, above[0]),
            )
    return None


def no_better_than_constant(run: Ending) -> Problem | None:
    if _beats(run.final, run.constant):
        return None
    constant = "the mean target" if run.constant.accuracy is None else "the commonest class"
    return Problem(
        "no_better_than_constant",
        f"the model is no better than a constant: on its training data it has {run.final}, "
        f"and always answering {constant} has {run.constant}",
        hint=_why_nothing_was_learnt(run),
    )


def misled(run: Ending) -> Problem | None:
    """Relaxation moved the layers so far that the updates no longer lower the loss."""
    layer, cosine = min(run.cosines.items(), key=itemgetter(1), default=("", 1))
    if cosine >= LEAST_COSINE or not run.may_be_misled:
        return None
    changes = [*(f"{owner}.gamma" for owner in run.network.set_rates), "infer.precision"]
    return Problem(
        "misled",
        f"relaxation misleads layer '{layer}': its update has a cosine of {cosine:.2f} with the "
        f"loss's gradient, and the network does not fit its data ({run.final})",
        layer,
        "Try automatic rates:" + "".join(f" --set {name}=auto" for name in changes),
    )


def _why_nothing_was_learnt(run: Ending) -> str | None:
    network = run.network
    if collapsed(run):
        return None
    is_regression = run.final.accuracy is None and network.output.loss == SquaredError()
    if is_regression and not run.is_scaled and run.final.loss > LARGE_LOSS * network.output_size:
        if not network.settings.prepare.is_on:
            return "Try scaling the targets: --set prepare=auto"
        return "Try scaling the targets to a mean of 0 and a deviation of 1"
    batches = math.ceil(run.constant.samples / network.settings.learn.batch)
    if batches * len(run.epochs) < FEW_STEPS:
        return f"Try a longer run: --epochs {math.ceil(ENOUGH_STEPS / batches)}"
    return None


def _finer_thresholds(network: Network, sender: Layer) -> str | None:
    schedule = network.settings.schedule
    if (sender.error_scale or schedule.error_scale or 0) > abs(network.settings.infer.nudge):
        setting = f"{sender.name if sender.error_scale else 'schedule'}.error_scale=auto"
    elif schedule.kind == "constant_decay" or network.settings.quantize.state:
        return None  # n does not set these thresholds, or finer ones may not fit the word
    elif network.settings.follows_activity:
        return None  # they follow the errors already
    elif (n := network.relaxation.n + MORE_TICKS) <= MOST_TICKS:
        setting = f"schedule.n={n}"
    else:
        return None
    return f"Try finer thresholds: --set {setting}"


def _badness(score: Score) -> float:
    """The share of mistakes or, for regression, the loss."""
    return score.loss if score.accuracy is None else 1 - score.accuracy


def _chance(score: Score) -> float:
    """Two standard errors of the accuracy."""
    assert score.accuracy is not None
    return 2 * math.sqrt(score.accuracy * (1 - score.accuracy) / score.samples)


def _fits(score: Score, constant: Score) -> bool:
    share = FITS_VALUES if constant.accuracy is None else FITS_CLASSES
    return _badness(score) <= share * _badness(constant)


def _beats(score: Score, constant: Score) -> bool:
    """Where a class is rare, the loss may show learning that the accuracy cannot."""
    if constant.accuracy is None:
        return score.loss < BARELY * constant.loss
    return (
        _fits(score, constant)
        or _badness(score) < _badness(constant) - _chance(constant)
        or score.loss < CLEARLY * constant.loss
    )
