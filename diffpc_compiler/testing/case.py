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
from diffpc_compiler.runtime import Batch, Frames, Past, sample_keys
from diffpc_compiler.runtime.clamping import Arrays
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
    held: tuple[float, float, float] | None = None
    """The shares of the inputs', the inner layers' and the outputs' neurons that free inference
    holds. With None, the checks run no inference."""

    def of(self, network: Network) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Several inputs, or outputs, lie end to end in one row. With no input the row is empty."""
        shape, same = (self.count, *network.input.shape), Preparation.identity(network).input
        low, high = (end.reshape(shape[1:]) for end in (same.low, same.high))
        x = _uniform((self.seed, 1), shape, low, high, self.step)
        x *= _uniform((self.seed, 2), shape, 0, 1) < self.density
        shape = (self.count, *network.output.shape)
        y = _uniform((self.seed, 3), shape, -self.target, self.target, self.step)
        y = answers(network, y.reshape(self.count, -1)).reshape(shape).astype(np.float32)
        return x.clip(low, high).astype(np.float32), y

    def sequence(self) -> NDArray[np.int64]:
        """Ids of sequences that have unequal lengths, and whose frames are interleaved."""
        ids = np.resize([0, 1, 0, 0, 2, 1, 0, 0], self.count)
        return np.asarray(ids + 3 * (np.arange(self.count) // 8), np.int64)

    def frames(self, network: Network) -> Frames:
        """A lane for each sample, with a past that its layers could have shown.

        Ages count down from 3, so the first sample has a past, and some have only part of one.
        """
        past, lanes = Past(network, self.count), np.arange(self.count, dtype=np.int64)
        for number, (name, ring) in enumerate(past.rings.items()):
            layer = network.layer(name)
            low, high = layer.span if layer.is_fed else np.clip(layer.activation.bounds, -1, 1)
            values = _uniform((self.seed, 4, number), ring.shape, low, high, self.step)
            ring[...] = values.clip(low, high)
        return Frames(past, lanes[::-1].copy(), (3 - lanes) % 6)

    def holding(self, network: Network) -> tuple[Arrays, Arrays]:
        """The values and the masks for `Model.infer`. A softmax is held whole or not at all."""
        assert self.held
        x, y = (rows.reshape(self.count, -1) for rows in self.of(network))
        values, known = Arrays(), Arrays()
        for number, layer in enumerate(each for each in network.layers if not each.delay):
            kind, shape = {"input": 0, "output": 2}.get(layer.role, 1), (self.count, layer.size)
            if share := self.held[kind]:
                values[layer.name] = (
                    _uniform((self.seed, 5, number), shape, -1, 1, self.step)
                    if kind == 1
                    else (y if kind else x)[:, network.columns[layer.name]]
                )
                drawn = (self.count, 1) if layer.loss.is_relative else shape
                is_known = _uniform((self.seed, 6, number), drawn, 0, 1) <= share
                known[layer.name] = np.broadcast_to(is_known, shape)
        return (values, known) if values else replace(self, held=(0, 0, 1)).holding(network)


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

    @property
    def sequence(self) -> NDArray[np.int64] | None:
        """What `fit` and `predict` need as `sequence`, which is None unless there is a delay."""
        return self.inputs.sequence() if self.network.delays else None

    @cached_property
    def batch(self) -> Batch:
        """The samples, with the random keys that turn dropout on, and a past for any delays."""
        rows = np.arange(self.inputs.count, dtype=np.int64)
        x, y = as_inputs(self.x, self.network), as_targets(self.y, self.network, len(rows))
        frames = self.inputs.frames(self.network) if self.network.delays else None
        return Batch(x, y, rows, sample_keys(self.inputs.seed, 0, rows), frames=frames)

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
