"""What happens to data on its way into a network, and to predictions on their way out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float32, as_inputs, check_range, input_rows, target_rows
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture
from diffpc_compiler.runtime.scaling import Scaling
from diffpc_compiler.runtime.scores import Score, answers

INPUT, OUTPUT = "diffpc/input.", "diffpc/output."
OPEN_PEAK = 2.0**16
"""Inputs that have yet to be measured are clipped here, so that any declared range compiles."""


@dataclass(frozen=True, eq=False)
class Preparation:
    """The scaling at each end of a network. Engines know only the units between them."""

    network: Architecture
    input: Scaling
    output: Scaling

    @classmethod
    def identity(cls, network: Architecture) -> Preparation:
        """For weights that were given, which expect the data as it comes."""
        parts = [Scaling.identity(layer.size, *layer.span) for layer in network.inputs]
        inputs = Scaling.joined(parts or [Scaling.identity(0)])
        return cls(network, inputs, Scaling.identity(network.output_size))

    @classmethod
    def from_arrays(cls, network: Architecture, arrays: Mapping[str, Any]) -> Preparation:
        """The inverse of `arrays`. Other entries are ignored."""
        same = cls.identity(network)
        inputs, outputs = same.input.restored(INPUT, arrays), same.output.restored(OUTPUT, arrays)
        if not outputs.scale.all():
            raise DataError("its targets have a scale of 0")
        return cls(network, inputs, outputs).with_open(input=inputs.is_open, output=outputs.is_open)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What to store beside the weights."""
        same = self.identity(self.network)
        return self.input.arrays(INPUT, same.input) | self.output.arrays(OUTPUT, same.output)

    def with_open(self, *, input: bool, output: bool) -> Preparation:
        """The same, but for which of its ends may still be measured."""
        inputs = replace(self.input, is_open=input)
        if not inputs.is_measured:
            peak = self.identity(self.network).input.peak
            inputs = replace(inputs, peak=min(peak, OPEN_PEAK) if input else peak)
        return Preparation(self.network, inputs, replace(self.output, is_open=output))

    def inputs(self, x: object) -> NDArray[Any]:
        """Users' inputs, checked, as engines take them: see `as_inputs`."""
        network, scaling = self.network, self.input
        if not scaling.is_measured:
            return as_inputs(x, network)
        real = scaling.real(input_rows(x, network))
        if network.has_range and scaling.is_identity:
            return as_inputs(real, network)
        if declared := [layer for layer in network.inputs if layer.range]:
            check_range(real if real.dtype == np.uint8 else as_float32(real), network, declared)
        scaling.check_near(centred := scaling.centred(real))
        return centred

    def targets(self, y: object, count: int) -> NDArray[Any]:
        """Class numbers or users' targets, checked, as engines take them: see `as_targets`."""
        rows = target_rows(y, self.network, count)
        if rows.ndim == 1 and not self.output.is_identity:
            raise DataError(
                "the model has learnt real values, not classes; "
                f"give targets [{count}, {self.network.output_size}]"
            )
        return rows if rows.ndim == 1 else self.output.scaled(rows)

    def answers(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """What users get for an engine's predictions: their own units, or probabilities."""
        return self.output.unscaled(answers(self.network, outputs))

    def score(self, outputs: NDArray[Any], y: NDArray[Any]) -> Score:
        """`Score.of` an engine's predictions and targets, in users' units."""
        if self.output.is_identity:
            return Score.of(self.network, outputs, y)
        if len(self.network.outputs) > 1:
            return Score.of(self.network, self.output.unscaled(outputs), self.output.unscaled(y))
        return Score(len(y), float(np.square((outputs - y) / self.output.scale).sum()), None)

    def noise(self, random: np.random.Generator, count: int) -> NDArray[np.float64]:
        """Uniform inputs in users' units, `[count, size]`, for when there is no data."""
        return random.uniform(self.input.low, self.input.high, (count, self.network.input_size))
