"""The DiffPC paper's Figure 3: activity spikes on each tick as an image appears and then moves.

    python benchmarks/streams_burst.py --data coil-20

For each of three seeds, `examples/coil20.dpc` is trained and then primed with ternary spikes on
a held-out view of every object. After 50 ticks the view moves one pixel to the right.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from streams import PCN, SEEDS, SMALL, load, train

import diffpc_compiler as dpc
from diffpc_compiler.backend import ReferenceTarget
from diffpc_compiler.backend.reference import Interpreter
from diffpc_compiler.data.clips import Clips
from diffpc_compiler.ir import Graph, Phase

N = 5
TERNARY = ["prime=ternary(cycles=10)", f"schedule.n={N}"]


@dataclass
class Counting(ReferenceTarget):
    """The reference interpreter, noting the activity spikes of each tick of priming."""

    counts: list[int] = field(default_factory=list)

    def machine(self, graph: Graph) -> Interpreter:
        counts = self.counts

        class Machine(Interpreter):
            def run(self, count: int, phases: Sequence[Phase]) -> None:
                for now in self.trace(count, phases):
                    if now.phase == "prime":
                        sent = (v for (_, name), v in now.values.items() if name == "s_A")
                        counts.append(sum(map(np.count_nonzero, sent)))

        return Machine(graph)


def spikes_by_tick(clips: Clips, seed: int) -> Any:
    """The mean over the objects."""
    model, rows = dpc.compile(SMALL.network, target := Counting(), set=TERNARY), []
    model.set_weights(train(SMALL, PCN, seed, clips).model.weights)
    with model.stream() as stream:
        for clip in clips.test:
            stream.reset()
            target.counts.clear()
            image = clip.frame(0)
            stream.step(image)
            stream.step(np.pad(image, [(0, 0), (1, 0)])[:, :-1])
            rows.append(list(target.counts))
    return np.mean(rows, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path, help="COIL-20's folder")
    clips = load(parser.parse_args().data)
    counts = np.array([spikes_by_tick(clips, seed) for seed in SEEDS])
    for name, row in [*zip(SEEDS, counts, strict=True), ("mean", counts.mean(axis=0))]:
        for what, part in zip(("appears", "moves"), np.split(row, 2), strict=True):
            cycles = ", ".join(f"{total:.1f}" for total in part.reshape(-1, N).sum(axis=1))
            print(f"seed {name}, {what}: {part.sum():.0f} spikes; by cycle {cycles}")


if __name__ == "__main__":
    main()
