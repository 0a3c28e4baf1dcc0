"""`Learner`: the state that training changes, apart from how users and files reach it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine, FixedPointEngine, Setup, Target
from diffpc_compiler.data.storage import gather
from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import Formats
from diffpc_compiler.ir import Graph
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.momentum import MomentumOptimizer
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.preparation import standardizing
from diffpc_compiler.runtime.scores import Score


class Learner:
    """A network with its weights, on one target. `Model` adds the interface for users."""

    def __init__(self, setup: Setup, target: Target, seed: int) -> None:
        self.target, self.seed, self.passes = target, seed, setup.passes
        self.classes: tuple[str, ...] | None = None
        """The names of the classes, if the data had any."""
        self.columns: tuple[str, ...] | None = None
        """The names of the input's columns, if the data was a table with a header."""
        self.history: list[Epoch] = []
        self.setup, self._engine = setup, target.engine(setup)
        self._optimizer: MomentumOptimizer | None = None
        self.revision = self._reviewed = 0
        """It goes up whenever the weights change, which tells an open stream to start afresh."""

    @property
    def network(self) -> Network:
        """Its `relaxation` has what the automatic settings have come to."""
        return self._engine.network

    @property
    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the values that the target really uses, in PyTorch's layouts."""
        return self.engine.weights()

    @property
    def engine(self) -> Engine:
        """What runs its batches. `set_weights` and standardising replace it."""
        if self._reviewed != self.revision:  # the weights have changed behind its back
            self._engine.review()
            self._reviewed = self.revision
        return self._engine

    def engine_for_learning(self) -> Engine:
        """The engine, for a caller that will change the weights through it."""
        engine = self.engine
        self.revision = self._reviewed = self.revision + 1
        return engine

    @property
    def optimizer(self) -> MomentumOptimizer:
        """Its moments last from one `fit` to the next, until the weights are replaced."""
        if self._optimizer is None:
            self._optimizer = MomentumOptimizer(self.network.settings.learn, self.setup.parameters)
        return self._optimizer

    @property
    def formats(self) -> Formats | None:
        """None on the float target."""
        return self.engine.formats

    @property
    def graph(self) -> Graph:
        """The IR after the last pass."""
        return self._fixed_point().graph

    def score(self, data: Batch) -> Score:
        """How well it predicts data that has been checked: all of it in order, or a part."""
        assert data.y is not None
        x = data.x if len(data) == len(data.x) else gather(data.x, data.rows)
        return Score.of(self.network, self.engine.predict_all(x), data.y[data.rows])

    def close(self) -> None:
        """Stop any processes that the target has started. The model stays usable."""
        self._engine.close()

    def _fixed_point(self) -> FixedPointEngine:
        if not isinstance(engine := self.engine, FixedPointEngine):
            raise CompileError(f"the target '{self.target.name}' has no IR and emits no code")
        return engine

    def standardize(self, data: Batch) -> None:
        """Take the statistics of `prepare standardize`, unless it has them or needs none."""
        if self.network.settings.standardize and not self.setup.preparation.standardized:
            preparation = standardizing(self.network, data.x, data.rows)
            self.engine.flush()
            self.rebuild(replace(self.setup, preparation=preparation, formats=None, sizes={}))

    def rebuild(self, setup: Setup, *, keep_moments: bool = True) -> None:
        """Go on from another setup. If its engine cannot be made, nothing has changed."""
        engine: Engine = self.target.engine(setup)
        self.close()
        self.setup, self._engine = setup, engine
        self._optimizer = self._optimizer if keep_moments else None
        self.revision = self._reviewed = self.revision + 1
