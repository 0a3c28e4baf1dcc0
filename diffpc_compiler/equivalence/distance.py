"""How far a fixed-point run is from lagged float PC, beside how far it may be.

One last bit can flip φ′ at a kink, or change a max-pool's winner. So the oracle takes both from
the run, and the bound needs no allowance for them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.equivalence.bound import Bound
from diffpc_compiler.equivalence.float_pc import Arrays, FloatNetwork
from diffpc_compiler.equivalence.recording import Recording
from diffpc_compiler.equivalence.thresholds import threshold_rows
from diffpc_compiler.ir.bindings import ByLayer
from diffpc_compiler.runtime import Snapshot

FLOAT64 = 2.0**-40
"""Allows for the oracle's own rounding, relative to 1 or to a larger value."""


@dataclass(frozen=True)
class Gap:
    """One quantity in the run and in the oracle, and the bound on their difference."""

    what: str
    fixed: NDArray[Any]
    oracle: NDArray[Any]
    bound: NDArray[Any]

    @property
    def distance(self) -> NDArray[Any]:
        return np.asarray(np.abs(self.fixed - self.oracle))

    def excesses(self) -> Iterator[str]:
        allowed = self.bound + FLOAT64 * np.maximum(1, np.abs(self.oracle))
        for index in map(tuple, np.argwhere(self.distance > allowed)[:1].tolist()):
            yield (
                f"{self.what} is {self.fixed[index]:.6g} at {list(index)}, where float PC has "
                f"{self.oracle[index]:.6g} and the bound is {self.bound[index]:.3g}"
            )


@dataclass(frozen=True)
class Comparison:
    """The end of the iteration, by the name of each layer or weight."""

    primed: Arrays
    """The oracle's states before relaxation."""
    states: dict[str, Gap]
    errors: dict[str, Gap]
    updates: dict[str, Gap]
    excesses: list[str]
    """Each quantity that passes its bound, in any cycle, the earliest first."""


@np.errstate(over="ignore", invalid="ignore")  # a bound may grow without limit
def compare_with_float(run: Recording) -> Comparison:
    """`run` needs its snapshots, and must have ended normally."""
    oracle, network, formats = oracle_of(run), run.graph.network, run.graph.formats
    x, bindings = run.engine.sampler.floats(run.batch), run.graph.bindings
    delayed = {layer.name: run.batch.recall(layer).astype(np.float64) for layer in network.delays}
    primed, y = oracle.forward(x.astype(np.float64), delayed), run.targets
    settled, ends = list(run.cycle_ends("settle"))[-1], list(run.cycle_ends("relax"))
    bound = Bound(oracle, formats, primed)

    def gaps(
        registers: ByLayer, when: str, at: Snapshot, wanted: Arrays, most: Arrays
    ) -> dict[str, Gap]:
        return {
            name: Gap(f"{when}, {name}.{r}", run.real((name, r), at), wanted[name], most[name])
            for name, r in registers.items()
        }

    states, errors = (
        gaps(bindings.states, "after priming", settled, primed, bound.states),
        dict[str, Gap](),
    )
    excesses = [text for gap in states.values() for text in gap.excesses()]
    gates = [_gates(run, settled if oracle.is_fixed else at) for at in (settled, *ends[:-1])]
    rows = threshold_rows(network, formats)
    for number, cycle in enumerate(oracle.cycles(primed, y, gates=gates)):
        bound.advance(cycle, gates[number], rows[number])
        states = gaps(
            bindings.states, f"after cycle {number}", ends[number], cycle.states, bound.states
        )
        errors = gaps(
            bindings.errors, f"after cycle {number}", ends[number], cycle.errors, bound.errors
        )
        excesses += [
            text for gap in (*states.values(), *errors.values()) for text in gap.excesses()
        ]
    gradients = oracle.gradients(oracle.seen(cycle.states, primed), cycle.errors)
    updates = {
        name: Gap(f"the update of {name}", run.updates[name], -len(x) * gradients[name], most)
        for name, most in bound.updates().items()
    }
    excesses += [text for gap in updates.values() for text in gap.excesses()]
    return Comparison(primed, states, errors, updates, excesses)


def oracle_of(run: Recording) -> FloatNetwork:
    """Float PC with the run's quantised weights, dropout, max-pool winners and held neurons."""
    engine, network = run.engine, run.graph.network
    gains = {
        layer: (run.registers[layer, register] != 0) / (1 - network.layer(layer).dropout)
        for layer, register in run.graph.bindings.gains.items()
        if run.batch.keys is not None
    }
    return FloatNetwork(network, engine.exact_weights(), gains, dict(run.winners), run.held)


def _gates(run: Recording, snapshot: Snapshot) -> Arrays:
    gates = {}
    for layer in run.graph.network.hidden:
        state = layer.name, run.graph.bindings.states[layer.name]
        activation = layer.activation.rounded(run.graph.format(state).step)
        gates[layer.name] = activation.slope(run.real(state, snapshot))
    return gates


def rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def cosine(found: NDArray[Any], wanted: NDArray[Any]) -> float | None:
    """None if `wanted` is all 0, and otherwise 0 if `found` is."""
    if not wanted.any():
        return None
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    norms = np.linalg.norm(found) * np.linalg.norm(wanted)
    return float((found * wanted).sum() / norms) if norms else 0.0
