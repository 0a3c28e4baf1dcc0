"""Registers and spikes, tick by tick."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine, FixedPointEngine, ReferenceTarget, Setup
from diffpc_compiler.errors import DataError, Overflow
from diffpc_compiler.ir import INFERENCE, PHASES, Graph, Name, Phase
from diffpc_compiler.passes.pipeline import OPTIMISING
from diffpc_compiler.runtime import Batch, chunks
from diffpc_compiler.support.plugins import unknown

MOST_BYTES = 2 << 30


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Mapping[str, NDArray[np.float64]]):
    """Maps `layer.register` or `layer.port` to `[rows, N, …]`. A row is the end of one tick.

    A register holds its real value. A port holds −1, 0 or 1, or what a graded spike carries.
    """

    phases: NDArray[np.str_]
    ticks: NDArray[np.int64]
    """Each row's phase, and its tick within that phase."""
    arrays: Mapping[str, NDArray[np.float64]]

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.ticks)} ticks: {', '.join(self)}>"

    def during(self, phase: Phase) -> "Trace":
        """The rows of one phase."""
        if phase not in PHASES:
            raise DataError(unknown("phase", phase, PHASES))
        rows = self.phases == phase
        return Trace(self.phases[rows], self.ticks[rows], {n: a[rows] for n, a in self.items()})


def unoptimised(engine: Engine, setup: Setup) -> FixedPointEngine:
    """The interpreter, with every unit and every tick. It agrees with any fixed-point engine."""
    engine.flush()
    passes = tuple(step for step in setup.passes if step.name not in OPTIMISING)
    setup = replace(setup, passes=passes, formats=engine.formats, sizes=engine.sizes)
    return ReferenceTarget().engine(setup)


def record(engine: FixedPointEngine, data: Batch, names: str | Sequence[str] | None) -> Trace:
    """Trace an iteration or, if the data has no targets, a prediction."""
    graph, phases = engine.graph, INFERENCE if data.y is None else PHASES
    rows = [(phase, tick) for phase in phases for tick in range(graph.stages[phase].ticks)]
    layers = {name: graph.network.layer(name[0]) for name in _choose(graph, names)}
    size = 8 * len(rows) * len(data) * sum(layer.size for layer in layers.values())
    if size > MOST_BYTES:
        raise DataError(
            f"this recording would take {size / 2**30:,.1f} GiB. Give fewer samples or fewer names"
        )
    arrays = {name: np.zeros((len(rows), len(data), layer.size)) for name, layer in layers.items()}
    for part in chunks(graph.network, len(data)):
        batch = replace(data, rows=data.rows[part])
        views = {name: array[:, part] for name, array in arrays.items()}
        try:
            _fill(engine, batch, phases, views)
        except Overflow:
            engine.run(batch, phases)  # which widens the formats, if they may be widened
            _fill(engine, batch, phases, views)
    return Trace(
        np.array([phase for phase, _ in rows]),
        np.array([tick for _, tick in rows], np.int64),
        {".".join(n): a.reshape(*a.shape[:2], *layers[n].shape) for n, a in arrays.items()},
    )


def _choose(graph: Graph, names: str | Sequence[str] | None) -> list[Name]:
    """A name is `layer.register`, or a layer, or a register in every layer that has it."""
    known = [(c.layer, n) for c in graph.cores().values() for n in (*c.registers, *c.ports())]
    if names is None:
        return known
    chosen = []
    for name in [names] if isinstance(names, str) else names:
        if not (found := [each for each in known if name in (*each, ".".join(each))]):
            raise DataError(unknown("register or port", str(name), map(".".join, known)))
        chosen += found
    return chosen


def _fill(
    engine: FixedPointEngine,
    batch: Batch,
    phases: Sequence[Phase],
    out: Mapping[Name, NDArray[np.float64]],
) -> None:
    cores, is_graded = engine.graph.cores(), engine.network.settings.prime.kind == "graded"
    engine.feed(batch, phases)
    for row, snapshot in enumerate(engine.machine.trace(len(batch), phases)):
        for (layer, name), array in out.items():
            if name in cores[layer].formats:
                step = cores[layer].formats[name].step
            elif is_graded and snapshot.phase == "prime":
                step = 2.0 ** -engine.formats.layers[layer].activity_grid
            else:
                step = 1.0
            array[row] = snapshot.values.get((layer, name), 0) * step
    engine.traffic.samples += len(batch)
