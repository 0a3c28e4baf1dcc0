"""The engine of a fixed-point stream, whose machine keeps x_F and x_A from frame to frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from diffpc_compiler.engines.engine import Setup
from diffpc_compiler.engines.fixed_point import FixedPointEngine, FixedPointTarget
from diffpc_compiler.engines.machine import Integers, Name, Overflow, bias_register
from diffpc_compiler.formats import MESSAGE_BITS, Format, Formats, LayerFormats
from diffpc_compiler.ir import Phase
from diffpc_compiler.network import Layer
from diffpc_compiler.passes.carry_state import CarryState
from diffpc_compiler.passes.pipeline import with_pass_after_lowering
from diffpc_compiler.passes.send_changes import CHANGE, SendChanges
from diffpc_compiler.training.batches import Batch


def _activity(formats: LayerFormats) -> Format:
    """No wider than x_A needs, so that sums are proved to fit and not checked on every frame."""
    bits = formats.state.bits + 1 - formats.state.fraction + formats.activity_grid
    return Format(min(bits, MESSAGE_BITS), formats.activity_grid)


class StreamEngine(FixedPointEngine):
    is_fresh: bool
    """Whether the next frame starts from nothing."""

    def __init__(self, target: FixedPointTarget, setup: Setup) -> None:
        passes = with_pass_after_lowering(setup.passes, SendChanges(), CarryState())
        super().__init__(target, replace(setup, passes=passes))
        self.changes = {
            each.name: np.zeros(each.size, np.int64) for each in self.network.layers[1:]
        }
        """What the next frame adds to each layer's x_F. The arrays are never replaced."""

    def adopt(self, formats: Formats) -> None:
        """`pre` is x_A to the last bit, so that it also serves to correct x_F."""
        layers = {name: replace(f, pre=_activity(f)) for name, f in formats.layers.items()}
        super().adopt(replace(formats, layers=layers))

    def close(self) -> None:
        """New formats close the machine too, and its state goes with it."""
        super().close()
        self.is_fresh = True

    def feed(self, batch: Batch, phases: Sequence[Phase]) -> Mapping[Name, Integers]:
        if self.is_fresh:
            self.machine.forget()
            for layer in self.network.layers[1:]:
                biases = bias_register(layer, self.integers)
                self.changes[layer.name][...] = biases << self.bias_shift(layer)
            self.is_fresh = False
        registers = super().feed(batch, phases)
        for name, change in self.changes.items():
            # On short arrays, these are several times quicker than `max` and `min`.
            peak = max(change.item(change.argmax()), -change.item(change.argmin()))
            if peak > self.formats.layers[name].state.limit:
                raise Overflow(name, "x_F")
            registers[name, CHANGE.name][...] = change
            change.fill(0)
        return registers

    def bias_shift(self, layer: Layer) -> int:
        """What aligns the layer's biases with its x_F."""
        formats = self.formats.layers[layer.name]
        return formats.state.fraction - formats.bias.fraction
