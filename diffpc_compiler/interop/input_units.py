"""How a user's samples become an imported network's input: their range, units and scaling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from diffpc_compiler.data.conform import WHITE, as_float
from diffpc_compiler.data.samples import Array
from diffpc_compiler.frontend.limits import MAX_INPUT_MAGNITUDE
from diffpc_compiler.interop.probes import made_up
from diffpc_compiler.interop.terms import Term
from diffpc_compiler.network import UNIT, Layer, Network
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scaling import DEVIATIONS, PLAIN, Scaling

Range = tuple[float, float]

BYTE_LIKE = (64, 512)
"""A graph expects bytes if it begins by scaling some value within this to 1."""
MARGIN, ROOM = 1.25, 4
"""How far past what was seen a range reaches. A table's is wider, as that costs it no precision."""
UNEQUAL = 2
"""A table is standardised if a quarter of its features span less than its peak over this."""


@dataclass(frozen=True)
class InputUnits:
    range: Range
    unit: float = 1.0
    """What the file is given for an input of 1. It is 255 if the file takes bytes."""
    centres: Array | None = None
    spreads: Array | None = None
    """A table's features enter as (x − centre) / spread, as no one step suits all their sizes."""

    def undone(self) -> tuple[Array | float, Array | float]:
        """The scale and shift that turn a prepared input into the file's."""
        if self.centres is None or self.spreads is None:
            return self.unit, 0.0
        return self.spreads, self.centres

    def scaling(self, layer: Layer) -> Scaling:
        same = Scaling.identity(layer.size, *layer.span)
        if self.centres is None or self.spreads is None:
            return same
        reach = self.spreads * DEVIATIONS / ROOM
        return replace(
            same,
            origin=self.centres,
            scale=(1 / self.spreads).astype(np.float32),
            low=self.centres - reach,
            high=self.centres + reach,
            peak=DEVIATIONS,
        )

    def made_up(self, layer: Layer, random: np.random.Generator, count: int) -> Array:
        """Rows like a table's, if it is one, and otherwise like any input's."""
        if self.centres is None or self.spreads is None:
            return made_up(layer, random, count)
        noise = random.standard_normal((count, len(self.centres))) / ROOM
        return (self.centres + noise * self.spreads).clip(*self.range).astype(np.float32)


def preparation_for(network: Network, units: Sequence[InputUnits]) -> Preparation:
    """For a network whose inputs have these units."""
    same = Preparation.identity(network)
    if all(each.centres is None for each in units):
        return same
    parts = [each.scaling(layer) for each, layer in zip(units, network.inputs, strict=True)]
    return replace(same, input=replace(Scaling.joined(parts), white=PLAIN, is_measured=True))


def choose_units(
    x: Array | None, declared: Range | None, scaling: Term | None, *, is_bytes: bool, is_flat: bool
) -> InputUnits:
    """From typical inputs, or else from the `scaling` with which the graph begins.

    A model reads bytes as x / 255, so a graph that takes them is given 255 times its input.
    """
    centres = deviations = np.zeros(1)
    if scaling and scaling.weight.all():
        centres, deviations = -scaling.bias / scaling.weight, 1 / np.abs(scaling.weight)
    reach = float((np.abs(centres) + deviations).max())
    if x is None and is_flat and not is_bytes and reach > 2 and np.ptp(deviations):
        peak = float((np.abs(centres) + deviations * DEVIATIONS).max())
        return InputUnits(declared or _around(-peak, peak), 1.0, centres, ROOM * deviations)
    low, high = UNIT if x is None else as_float(np.array([x.min(), x.max()]))
    if not math.isfinite(float(low) + float(high)):  # which is refused later, by its place
        return InputUnits(declared or UNIT)
    is_unit = low >= 0 and high <= 1
    is_bytes |= not declared and BYTE_LIKE[0] < reach < BYTE_LIKE[1]
    if is_bytes and (declared[1] <= 1 if declared else is_unit):
        return InputUnits(declared or UNIT, WHITE)
    if x is not None and is_flat and (table := _table(x.reshape(len(x), -1))):
        peak = ROOM * max(-float(low), float(high))
        return InputUnits(declared or _around(-peak, peak), 1.0, *table)
    if declared or is_unit:
        return InputUnits(declared or UNIT)
    return InputUnits(_around(MARGIN * min(float(low), 0), MARGIN * max(float(high), 0)))


def _table(x: Array) -> tuple[Array, Array] | None:
    """Each feature's centre and spread, if the features differ much in size."""
    if x.dtype == np.uint8:
        return None
    low, high = x.min(axis=0).astype(float), x.max(axis=0).astype(float)
    spans, peak = (high - low)[high > low], max(high.max(), -low.min())
    if not spans.size or np.quantile(spans, 0.25) > peak / UNEQUAL:
        return None
    centres = x.mean(axis=0, dtype=float)
    spreads = np.maximum(high - centres, centres - low) * ROOM / DEVIATIONS
    return centres, np.where(high > low, spreads, np.maximum(np.abs(centres), 1))


def _around(low: float, high: float) -> Range:
    """The range, widened to bounds of one significant digit."""

    def outward(bound: float) -> float:
        place = 10.0 ** math.floor(math.log10(abs(bound) or 1))
        size = float(f"{math.ceil(abs(bound) / place) * place:.1g}")
        return math.copysign(min(size, MAX_INPUT_MAGNITUDE), bound)

    return outward(low), outward(high)
