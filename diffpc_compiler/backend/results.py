"""What an engine tells of its runs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Network

TERNARY_BITS = 2


@dataclass(frozen=True, eq=False)
class Run:
    """One iteration with no learning. Each field maps a layer's name to an array `[N, …]`."""

    states: dict[str, NDArray[np.float64]]
    """x_T, for every layer."""
    errors: dict[str, NDArray[np.float64]]
    """e_T, for every layer but the input."""
    activity_spikes: dict[str, NDArray[np.int64]]
    error_spikes: dict[str, NDArray[np.int64]]
    """The number of spikes that each neuron sent during relaxation."""


@dataclass
class Traffic:
    """What each layer sent, summed over `samples` samples."""

    neurons: int
    """The number of neurons outside the input."""
    samples: int = 0
    priming_bits: Counter[str] = field(default_factory=Counter)
    activity_spikes: Counter[str] = field(default_factory=Counter)
    error_spikes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, network: Network) -> Traffic:
        """None yet."""
        return cls(sum(layer.size for layer in network.predicted))

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(
            self.neurons,
            self.samples + other.samples,
            self.priming_bits + other.priming_bits,
            self.activity_spikes + other.activity_spikes,
            self.error_spikes + other.error_spikes,
        )

    def per_neuron(self, counts: Counter[str]) -> float:
        """The total for one sample, divided by the number of neurons outside the input."""
        return counts.total() / (max(self.samples, 1) * self.neurons)

    @property
    def error_spikes_per_neuron(self) -> float:
        return self.per_neuron(self.error_spikes)

    @property
    def bits_per_neuron(self) -> dict[str, float]:
        return {
            "priming": self.per_neuron(self.priming_bits),
            "activity": TERNARY_BITS * self.per_neuron(self.activity_spikes),
            "error": TERNARY_BITS * self.per_neuron(self.error_spikes),
        }
