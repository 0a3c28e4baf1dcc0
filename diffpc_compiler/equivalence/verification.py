"""Verifying one network with its own weights and data, as `diffpc verify` does."""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointTarget, ReferenceTarget, Setup
from diffpc_compiler.equivalence import differences
from diffpc_compiler.equivalence.distance import Comparison, compare_with_float
from diffpc_compiler.equivalence.invariants import broken_invariants
from diffpc_compiler.equivalence.recording import Recording, record, twin
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.ir import PHASES
from diffpc_compiler.runtime import Batch


@dataclass(frozen=True)
class LayerDistance:
    """Means of magnitudes, over the layer's neurons and the samples."""

    name: str
    depth: int
    state_distance: float
    """|x_T − x|"""
    state_bound: float | None
    """None if it is too large for a float."""
    moved: float
    """How far float PC moved x from its primed value."""
    error_distance: float
    """|e_T − ε|"""
    error_size: float
    """|ε|"""


@dataclass(frozen=True)
class Agreement:
    """How a target compares with the reference interpreter."""

    verdict: Literal["agrees", "differs", "skipped"]
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    samples: int
    layers: list[LayerDistance]
    cosines: dict[str, float | None]
    """Between each tensor's update and float PC's. None where float PC's is all 0."""
    departures: list[str]
    """Where the run passes the derived bound, or breaks an invariant."""
    targets: dict[str, Agreement]

    @property
    def passed(self) -> bool:
        return not self.departures and all(t.verdict != "differs" for t in self.targets.values())


def verify_network(
    setup: Setup, batch: Batch, targets: Iterable[FixedPointTarget] = ()
) -> Verification:
    """A target that refuses the network, or cannot start, is skipped with its reason."""
    engine = ReferenceTarget().engine(setup)
    engine.run(batch, PHASES)  # which widens what overflows, and raises any other fault
    engine.take_traffic()
    run = record(engine, batch, trace="cycles")
    comparison = compare_with_float(run)
    return Verification(
        len(batch),
        [_distance(comparison, name, d) for name, d in setup.network.depths.items() if d],
        {name: _cosine(gap.fixed, gap.oracle) for name, gap in comparison.updates.items()},
        [*comparison.excesses, *broken_invariants(run)],
        {target.name: _agreement(run, target) for target in targets},
    )


def _distance(comparison: Comparison, name: str, depth: int) -> LayerDistance:
    state, error = comparison.states[name], comparison.errors[name]
    bound = float(state.bound.mean())
    return LayerDistance(
        name,
        depth,
        float(state.distance.mean()),
        bound if math.isfinite(bound) else None,
        float(np.abs(state.oracle - comparison.primed[name]).mean()),
        float(error.distance.mean()),
        float(np.abs(error.oracle).mean()),
    )


def _cosine(fixed: NDArray[Any], oracle: NDArray[Any]) -> float | None:
    if not oracle.any():
        return None
    norms = np.linalg.norm(fixed.astype(np.float64)) * np.linalg.norm(oracle)
    return float((fixed * oracle).sum() / norms) if norms else 0.0


def _agreement(expected: Recording, target: FixedPointTarget) -> Agreement:
    try:
        engine = twin(expected.engine, target, expected.graph)
        _ = engine.machine
    except DiffPCError as refusal:
        return Agreement("skipped", str(refusal))
    with closing(engine):
        found = next(differences.between_targets(expected, record(engine, expected.batch)), None)
        if found is None:
            return Agreement("agrees")
        traced = record(engine, expected.batch, trace="cycles")
    return Agreement("differs", next(differences.in_ticks(expected, traced), found))
