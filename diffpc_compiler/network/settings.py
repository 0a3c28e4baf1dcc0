"""The settings statements of a `.dpc` file, one class each, with their defaults."""

from dataclasses import dataclass
from typing import Literal

MAX_TICKS = 24
"""The most ticks in a cycle."""
ENOUGH_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 3000, 10, 100
"""An automatic run aims at so many steps. More epochs than the most fit a small set's noise."""
SHALLOW = 4
"""A deeper network needs fewer steps, since each step changes more layers."""


@dataclass(frozen=True)
class Schedule:
    """The firing thresholds and the inference rate γ, over `cycles` cycles of `n` ticks.

    None is `auto`. `Network.relaxation` has what those come to.
    """

    kind: Literal["cyclic", "cyclic_decay", "constant_decay"] = "cyclic"
    m: int = 0
    n: int | None = None
    cycles: int | None = None
    gamma: float | None = None
    a: float = 1.0
    c: float = 0.1
    error_scale: float | None = None
    """The factor on every error unit's thresholds. None lets the compiler choose for each."""
    strict: bool = False
    """Forbid a spike that would land x_A exactly on a bound of φ's range (Eq. 15 and 16)."""

    def thresholds(self, cycles: int, n: int) -> list[float]:
        """T(t) for each tick of a run of `cycles` cycles of `n` (Eq. 8 to 12)."""
        ticks = cycles * n
        return [
            (self.c if self.kind == "constant_decay" else 2.0 ** (self.m - t % n))
            * (1 - (1 - self.a) * t / ticks)
            for t in range(ticks)
        ]


@dataclass(frozen=True)
class Priming:
    """How the input reaches the layers before relaxation. Only `ternary` uses `cycles`."""

    kind: Literal["graded", "ternary"] = "graded"
    cycles: int = 15


@dataclass(frozen=True)
class Infer:
    """What relaxation holds fixed, and what a stream carries from one frame to the next."""

    predictions: Literal["live", "fixed"] = "live"
    carry: Literal["none", "states", "errors"] = "none"
    nudge: float = 1.0
    """β: an output is clamped to its prediction plus β times its error. Updates divide by β."""
    precision: int | None = None
    """1 is the paper's energy. None weights each layer's error so as to bound the curvature."""


@dataclass(frozen=True)
class Quantize:
    """Word lengths in bits. None means as wide as needed."""

    weights: int = 8
    state: int | None = None


@dataclass(frozen=True)
class Prepare:
    """How the first `fit` scales the data. With neither, it is used as it comes."""

    auto: bool = True
    """Scale whatever needs it."""
    standardize: bool = False
    """Standardise the inputs, even pixels, and scale targets if they need it."""

    @property
    def is_on(self) -> bool:
        return self.auto or self.standardize


@dataclass(frozen=True)
class Augment:
    """Random changes to training images: a shift in pixels, a mirror image, a turn in degrees."""

    shift: int = 0
    flip: bool = False
    rotate: int = 0


@dataclass(frozen=True)
class Learn:
    """The optimiser. `momentum` is SGD's momentum, or AdamW's first beta.

    `local` learns after each sample, in integers, and uses only `lr`, `epochs`, `decay` and `bits`.
    """

    kind: Literal["adamw", "sgd", "local"] = "adamw"
    lr: float = 2e-3
    batch: int = 64
    epochs: int | None = None
    decay: Literal["cosine", "linear", "none"] = "cosine"
    weight_decay: float = 0.01
    momentum: float = 0.9
    clip: float | None = None
    """The largest norm of the whole gradient."""
    bits: int = 16
    """For `local`, the bits that a synapse stores. Spikes see only as many as a weight has."""
    warmup: float = 0.05
    """The share of a run over which the rate first rises from 0.

    AdamW's first steps move all of a neuron's weights one way, which can silence a narrow layer.
    """

    def epochs_for(self, batches: int, depth: int) -> int:
        """Its `epochs` or, for `auto`, enough for a network this deep and so many batches."""
        steps = ENOUGH_STEPS * min(depth, SHALLOW) // depth
        return self.epochs or max(FEWEST_EPOCHS, min(MOST_EPOCHS, -(-steps // batches)))


@dataclass(frozen=True)
class Settings:
    """Everything in a `.dpc` file that is not a layer."""

    schedule: Schedule = Schedule()
    prime: Priming = Priming()
    infer: Infer = Infer()
    quantize: Quantize = Quantize()
    prepare: Prepare = Prepare()
    augment: Augment = Augment()
    learn: Learn = Learn()

    @property
    def starts_at_rest(self) -> bool:
        """Whether relaxation starts with no error but the outputs'."""
        return self.prime.kind == "graded" and self.infer.carry != "states"

    @property
    def follows_activity(self) -> bool:
        """Whether each layer's thresholds are scaled to what is measured in it."""
        halves = self.schedule.kind != "constant_decay"
        return self.schedule.n is None and halves and self.prime.kind == "graded"

    @property
    def has_precisions(self) -> bool:
        """Fixed predictions pass errors one way, so they have no curvature to bound."""
        return self.infer.precision is None and self.infer.predictions == "live"

    @property
    def is_measured(self) -> bool:
        """Whether any threshold, precision or rate follows the sizes in a relaxation."""
        is_live = self.infer.predictions == "live"
        slows = is_live and self.schedule.gamma is None and self.starts_at_rest
        return self.follows_activity or self.has_precisions or slows
