"""What a report is about: a model, its data, and what the sections measure on them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointEngine, ReferenceTarget
from diffpc_compiler.equivalence import tracing
from diffpc_compiler.ir import Graph
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.batches import evenly_spaced
from diffpc_compiler.runtime.scores import Score, answers
from diffpc_compiler.support.caching import cached_property

MOST_PROBED, MOST_VALUES = 64, 1 << 23


@dataclass
class Subject:
    model: Learner
    data: Batch | None

    def __post_init__(self) -> None:
        self.network: Network = self.model.network
        self.preparation = self.model.setup.preparation
        self.x = self.data.x if self.data else None
        self.y = self.data.y if self.data else None

    @cached_property
    def outputs(self) -> NDArray[np.float64]:
        assert self.data
        return self.model.engine.outputs(self.data)[np.argsort(self.data.rows)]

    @cached_property
    def score(self) -> Score | None:
        return None if self.y is None else self.preparation.score(self.outputs, self.y)

    @cached_property
    def graph(self) -> Graph:
        """The model's graph or, for a float model, the one that it would compile to."""
        model = self.model
        setup = replace(model.setup, sizes=model.engine.sizes)
        return model.graph if model.formats else ReferenceTarget().engine(setup).graph

    def interpreter(self) -> FixedPointEngine:
        return tracing.unoptimised(self.model.engine, self.model.setup)

    @cached_property
    def probe(self) -> Batch:
        """The few samples that are relaxed tick by tick. What the data lacks is made up."""
        network, relaxation = self.network, self.network.relaxation
        values = relaxation.cycles * relaxation.n * sum(layer.size for layer in network.layers)
        count, x = max(1, min(MOST_PROBED, MOST_VALUES // values)), self.x
        if x is None:
            x = self.preparation.inputs(self.preparation.noise(np.random.default_rng(0), count))
        # Spread over the data, which may be sorted by class.
        rows = evenly_spaced(len(x), count)
        if self.y is not None:
            return Batch(x, self.y, rows)
        made_up = np.zeros((len(rows), network.output_size), np.float32)
        made_up[:, [network.columns[layer.name].start for layer in network.outputs]] = 1
        return Batch.of(x[rows], made_up)

    @cached_property
    def hardest(self) -> Batch:
        """The probed sample with the greatest error, which has the most spikes to show."""
        probe = self.probe
        outputs, targets = self.model.engine.predict(probe), probe.targets(self.network.output_size)
        errors = targets - answers(self.network, outputs)
        return replace(probe, rows=probe.rows[[np.square(errors).sum(axis=1).argmax()]])

    @property
    def probed(self) -> str:
        """What `probe` is, in words."""
        count = f"{len(self.probe)} {'random input' if self.x is None else 'sample'}"
        made_up = ", with a made-up target of 1 on the first output" if self.y is None else ""
        return count + "s" * (len(self.probe) > 1) + made_up
