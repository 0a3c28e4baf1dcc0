"""The table of docs/streams.md: accuracy and weight updates in online learning of COIL-20.

    python benchmarks/streams.py --data coil-20 [--only small|paper|long] [--validate]

Each row trains on views 0–63 and scores the last epoch on views 64–71, for three seeds. Settings
are chosen with `--validate`, which scores views 28–35, trains on the rest of 0–63, and never sees
64–71.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.cli.datasets import Untrained
from diffpc_compiler.data.clips import Clips, read_clips
from diffpc_compiler.frontend import read_network
from diffpc_compiler.learning.sequences import ClipTrainer, FrameReader, per_frame

EXAMPLES = Path(__file__).parent.parent / "examples"
SEEDS = (0, 1, 2)
VALIDATION = np.arange(28, 36)
"""Eight views in a row, like the test's, from the far side of the turntable."""


@dataclass(frozen=True)
class Setting:
    """A network, and how the frames are shown to it."""

    network: Path
    epochs: int
    overrides: tuple[str, ...] = ()
    threshold: float = 1e-5
    tolerance: float = 0
    shuffle: bool = True
    deviation: float | None = None
    """If given, the first weights are normal with this deviation, not the compiler's own."""


@dataclass(frozen=True)
class Form:
    """A way to learn. `rule` is the float target's. Without one it is spikes, on `numba`."""

    name: str
    rule: str | None = None
    overrides: tuple[str, ...] = ()


def relaxing(steps: int, gamma: float, carry: str) -> tuple[str, ...]:
    return f"schedule.cycles={steps}", f"schedule.gamma={gamma}", f"infer.carry={carry}"


BACKPROP = Form("backprop", "backprop")
PCN = Form("float PCN, 100 steps", "eq7", relaxing(100, 0.2, "none"))
PCN_TA = Form("float PCN-TA, 50 steps", "eq7", relaxing(50, 0.2, "states"))
SPIKES = Form("spikes, 6 steps", None, relaxing(6, 0.5, "none"))
FEW_SPIKES = Form("spikes, 4 steps", None, relaxing(4, 1, "none"))

SMALL = Setting(EXAMPLES / "coil20.dpc", 40, ("learn.lr=0.015",))
PAPER = Setting(EXAMPLES / "coil20_full.dpc", 1, threshold=8e-10, shuffle=False, deviation=0.05)
LONG = Setting(PAPER.network, 15, ("learn.decay=cosine",), PAPER.threshold, tolerance=0.7)
ROWS = {
    "small": [
        *((SMALL, form) for form in (BACKPROP, PCN, PCN_TA, SPIKES)),
        *((replace(SMALL, tolerance=0.6), form) for form in (BACKPROP, PCN, SPIKES)),
        (replace(SMALL, threshold=1e-4), replace(BACKPROP, name="backprop, threshold 1e-4")),
    ],
    "paper": [(PAPER, form) for form in (BACKPROP, PCN_TA, FEW_SPIKES)],
    "long": [(LONG, FEW_SPIKES)],
}


def load(data: Path, *, is_validating: bool = False) -> Clips:
    """COIL-20 in memory, so that the images are decoded once."""
    found = read_clips(data, Untrained(read_network(SMALL.network))).train
    loaded = [replace(c, source=np.array([c.frame(k) for k in range(len(c))])) for c in found]
    clips = Clips(loaded, []).holding_out(8)
    if not is_validating:
        return clips
    rest = np.setdiff1d(np.arange(64), VALIDATION)
    return Clips([c[rest] for c in clips.train], [c[VALIDATION] for c in clips.train])


def train(setting: Setting, form: Form, seed: int, clips: Clips) -> ClipTrainer:
    target, options = ("float", {"rule": form.rule}) if form.rule else ("numba", {})
    overrides = [*setting.overrides, *form.overrides]
    model = dpc.compile(setting.network, target, seed=seed, set=overrides, **options)
    if setting.deviation:
        random, shapes = np.random.default_rng(seed), model.network.parameter_shapes()
        model.set_weights({n: random.normal(0, setting.deviation, s) for n, s in shapes.items()})
    trainer = ClipTrainer(
        model, FrameReader(model), setting.threshold, setting.shuffle, tolerance=setting.tolerance
    )
    trainer.learn(Clips(clips.train, []), setting.epochs)
    return trainer


def measure(setting: Setting, form: Form, seed: int, clips: Clips) -> tuple[float, float, float]:
    """The held-out accuracy, the share of frames that were learnt, and the updates a frame."""
    trainer = train(setting, form, seed, clips)
    with trainer.model.stream() as stream:  # a batch of the paper's network would take gigabytes
        frames = ((clip.frame(k), clip.y[k]) for clip in clips.test for k in range(len(clip)))
        accuracy = float(np.mean([stream.step(x).argmax() == y for x, y in frames]))
    costs = per_frame(trainer.tallies)
    print(f"{form.name}, seed {seed}: accuracy {accuracy:.4f}, {costs}", file=sys.stderr)
    return accuracy, costs["learnt"], costs["weight_updates"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path, help="COIL-20's folder")
    parser.add_argument("--only", choices=ROWS, help="the rows of one setting")
    parser.add_argument("--validate", action="store_true")
    given = parser.parse_args()
    clips = load(given.data, is_validating=given.validate)
    print("| Setting | Form | Tolerance | Held out, % | Learnt | Updates a frame | Of backprop's |")
    print("|---" * 7 + "|")
    for name in [given.only] if given.only else ROWS:
        backprop = None
        for setting, form in ROWS[name]:
            accuracy, learnt, updates = np.array(
                [measure(setting, form, s, clips) for s in SEEDS]
            ).T
            if form == BACKPROP and not setting.tolerance:
                backprop = updates.mean()
            cells = (
                name,
                form.name,
                f"{setting.tolerance:g}",
                f"{100 * accuracy.mean():.1f} ({'; '.join(f'{100 * a:.1f}' for a in accuracy)})",
                f"{learnt.mean():.0%}",
                f"{updates.mean():,.0f} ({'; '.join(f'{count:,.0f}' for count in updates)})",
                f"{updates.mean() / backprop:.0%}" if backprop else "",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
