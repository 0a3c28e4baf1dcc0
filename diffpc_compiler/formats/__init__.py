"""Fixed-point formats. They follow from the network and its weights, never from a target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from diffpc_compiler.network import Architecture, Connection, Layer, Relaxation

MAX_BITS = 60
"""The widest register. Sums of a few such values still fit 64-bit arithmetic."""
MESSAGE_BITS = 32
"""The widest input, graded spike or factor of a weight update."""
GAIN_FRACTION = 12
"""The fraction bits of the gain by which dropout scales a neuron."""
LEAST_GAIN_BITS = 8
"""A term's gain is as precise as a weight, and at least this precise."""
NOISE_BITS = 48
"""A plasticity rule's `noise` is uniform in [0, 2**NOISE_BITS)."""
RANDOM_BITS, KEY_BITS = 31, 23
"""The bits of `scramble`'s result, and of a sample's key, which fits a 24-bit register."""
RATE_BITS = 8
"""Its `rate` falls from 2**RATE_BITS, which stands for `learn.lr`, as the rate decays."""


@dataclass(frozen=True)
class Format:
    """A signed integer of `bits` bits that stands for itself / 2**fraction.

    Its range is symmetric, so negating a value never overflows.
    """

    bits: int
    fraction: int

    @property
    def limit(self) -> int:
        return (1 << self.bits - 1) - 1

    @property
    def float_limit(self) -> float:
        """The greatest value within the limit that a float32 holds exactly."""
        spare = max(0, self.bits - 25)
        return float(self.limit >> spare << spare)

    @property
    def step(self) -> float:
        return 2.0**-self.fraction

    def __str__(self) -> str:
        return f"i{self.bits}/2^{self.fraction}"


@dataclass(frozen=True)
class Rounding(Format):
    """The format of a parameter times its gain, with a `step` in the parameter's own units."""

    gain: float

    @classmethod
    def of(cls, format: Format, gain: float) -> "Rounding":
        return cls(format.bits, format.fraction, gain)

    @property
    def step(self) -> float:
        return super().step / self.gain


@dataclass(frozen=True)
class LayerFormats:
    """The formats of one layer. A grid or scale `k` means 2**-k."""

    state: Format
    """x_F, x_T and x_A."""
    error: Format
    """e_T and e_A."""
    feedback: Format
    """e_B."""
    activity_grid: int
    """x_A moves in multiples of this."""
    activity_scale: int
    error_scale: int
    """The thresholds of the state unit, and of the error unit, are the schedule's times these."""
    pre: Format
    post: Format
    """The presynaptic and postsynaptic factors of a weight update."""
    bias: Format
    """The sum of a neuron's biases."""

    @property
    def activity(self) -> Format:
        """x_A in steps of its grid."""
        bits = self.state.bits + 1 - self.state.fraction + self.activity_grid
        return Format(min(max(2, bits), MESSAGE_BITS), self.activity_grid)


@dataclass(frozen=True)
class Sizes:
    """How large a layer's values are, as measured on a few samples. 0 means that all were 0."""

    activity: float
    """The RMS of how φ(x) differs between samples, where it is not 0."""
    state: float
    """The greatest |x|."""
    error: float
    """The RMS of the errors that are not 0. Like their peak, it is divided by the update's gain."""
    peak_error: float


@dataclass(frozen=True)
class Formats:
    threshold_grid: int
    """Every threshold of the schedule is a multiple of 2**-threshold_grid."""
    weight_bits: int
    """The most bits in any weight. An average's reciprocal is as precise."""
    layers: Mapping[str, LayerFormats]
    weights: Mapping[str, Format]
    """The format of each weight and bias, times its gain, by its name."""
    relaxation: Relaxation | None = None
    """What the automatic settings come to. A file of version 1 has none of those."""
    sizes: Mapping[str, Sizes] = field(default_factory=dict, compare=False)
    """What was last measured in each layer, if anything has been."""
    widened: Mapping[str, int] = field(default_factory=dict)
    """The integer bits that passes' own registers have turned out to need, by `layer.register`."""

    def roundings(self, network: Architecture) -> dict[str, Rounding]:
        """What takes each weight and bias to its integers."""
        return {n: Rounding.of(f, network.parameter_gains[n]) for n, f in self.weights.items()}

    def gain(self, connection: Connection) -> tuple[int, int]:
        """`(factor, fraction)`: the connection's integer product times factor / 2**fraction."""
        weight = self.weights[connection.weight].fraction if connection.weight else 0
        factor, fraction = self.multiplier(connection)
        return factor, fraction + weight

    def error_shift(self, layer: str) -> int:
        """x_T − x_F is e_T shifted right by this many bits, as e_T = π · (x_T − x_F)."""
        own = self.layers[layer]
        precision = self.relaxation.precisions[layer] if self.relaxation else 0
        return precision + own.error.fraction - own.state.fraction

    def multiplier(self, c: Connection) -> tuple[int, int]:
        """The same for only what its weight does not hold: an average, and its synapses' gain."""
        bits = self.weight_bits if c.synapse_gain == 1 else max(self.weight_bits, LEAST_GAIN_BITS)
        return reciprocal(c.averaged / c.synapse_gain, bits)

    def error_grid(self, layer: str) -> int:
        """e_A moves in multiples of 2**-error_grid."""
        return self.threshold_grid + self.layers[layer].error_scale


def reciprocal(divisor: float, bits: int) -> tuple[int, int]:
    """The shortest `(factor, fraction)` within a relative 2**-bits of 1 / divisor."""
    candidates = ((round(2**fraction / divisor), fraction) for fraction in count())
    return next((f, k) for f, k in candidates if abs(f * divisor - 2**k) * 2**bits <= 2**k)


def dropout_gain(layer: Layer) -> int:
    """What dropout multiplies the layer's kept neurons by, with `GAIN_FRACTION` fraction bits."""
    return round((1 << GAIN_FRACTION) / (1 - layer.dropout))
