"""A test case: the text of a network, short recipes for its weights and samples, and any passes.

A recipe does not depend on the network, so the network can shrink while the recipe stays valid,
and the `repr` of a failing case is code that makes it again.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointEngine, FixedPointTarget, Setup, Target
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data import as_inputs, as_targets
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.passes import Pass, Passes, resolve
from diffpc_compiler.passes.pipeline import LOWERING
from diffpc_compiler.runtime import Batch, sample_keys
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scores import answers
from diffpc_compiler.support.caching import cached_property


@dataclass(frozen=True)
class Weights:
    """Weights are uniform in ±scale/√fan-in, and biases in ±bias."""

    seed: int = 0
    scale: float = 1.0
    bias: float = 0.5
    step: float = 0.0
    """Values are rounded to this. Round values meet thresholds and kinks exactly."""

    def of(self, network: Network) -> Tensors:
        tensors = Tensors(network.parameter_shapes())
        rows = {c.weight: c.operator.outputs_first for c in network.connections}
        for number, (name, values) in enumerate(tensors.items()):
            reach = self.scale / np.sqrt(rows[name](values)[0].size) if name in rows else self.bias
            values[...] = _uniform((self.seed, 0, number), values.shape, -reach, reach, self.step)
        return tensors


@dataclass(frozen=True)
class Inputs:
    """Inputs are uniform in their range, and targets in ±target, or their logits are."""

    seed: int = 0
    count: int = 1
    density: float = 1.0
    """The share of inputs that are not 0."""
    target: float = 1.0
    step: float = 0.0
    part: int | None = None
    """A target under test learns a batch of more samples than this in parts."""

    def of(self, network: Network) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        shape, (low, high) = (self.count, *network.input.shape), network.input_range
        x = _uniform((self.seed, 1), shape, low, high, self.step)
        x *= _uniform((self.seed, 2), shape, 0, 1) < self.density
        shape = (self.count, *network.output.shape)
        y = _uniform((self.seed, 3), shape, -self.target, self.target, self.step)
        return x.clip(low, high), answers(network, y.reshape(self.count, -1)).reshape(shape).astype(
            np.float32
        )


@dataclass(frozen=True)
class Case:
    text: str
    weights: Weights = field(default_factory=Weights)
    inputs: Inputs = field(default_factory=Inputs)
    passes: tuple[Pass, ...] = ()
    """They run straight after lowering, in every model and engine of the case."""

    @cached_property
    def network(self) -> Network:
        return parse_network(self.text)

    @property
    def x(self) -> NDArray[np.float32]:
        return self.inputs.of(self.network)[0]

    @property
    def y(self) -> NDArray[np.float32]:
        return self.inputs.of(self.network)[1]

    @cached_property
    def batch(self) -> Batch:
        """The samples, with the random keys that turn dropout on."""
        rows = np.arange(self.inputs.count, dtype=np.int64)
        x, y = as_inputs(self.x, self.network), as_targets(self.y, self.network, len(rows))
        return Batch(x, y, rows, sample_keys(self.inputs.seed, 0, rows))

    def reseeded(self, seed: int) -> "Case":
        """The same network and recipes, with other random values."""
        weights, inputs = replace(self.weights, seed=seed), replace(self.inputs, seed=seed)
        return replace(self, weights=weights, inputs=inputs)

    def model(self, target: str | Target = "reference", passes: Passes = None) -> Model:
        """A new model with these weights."""
        return Model(self.setup(passes), find_target(target), self.inputs.seed)

    def engine(self, target: str | Target = "reference", passes: Passes = None) -> FixedPointEngine:
        """A new engine, for its `graph` and `machine`, or to `record` a run."""
        chosen = find_target(target)
        if not isinstance(chosen, FixedPointTarget):
            raise TypeError(f"the target '{chosen.name}' is not a FixedPointTarget")
        return chosen.engine(self.setup(passes))

    def setup(self, passes: Passes = None) -> Setup:
        network = self.network
        preparation = Preparation.identity(network)
        return Setup(network, self.weights.of(network), preparation, self.pipeline(passes))

    def pipeline(self, passes: Passes = None) -> tuple[Pass, ...]:
        """What `passes` asks for, with each of the case's own whose name is not among them."""
        asked = resolve(passes)
        names = [step.name for step in asked]
        own = [step for step in self.passes if step.name not in names]
        at = max((k for k, name in enumerate(names, 1) if name in LOWERING), default=len(names))
        return (*asked[:at], *own, *asked[at:]) if own else asked


def _uniform(
    key: tuple[int, ...], shape: tuple[int, ...], low: Any, high: Any, step: float = 0.0
) -> NDArray[np.float32]:
    values = np.random.default_rng(key).uniform(low, high, shape)
    return (np.rint(values / step) * step if step else values).astype(np.float32)
