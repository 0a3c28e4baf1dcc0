"""`Learner`: the state that training changes, apart from how users and files reach it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine, FixedPointEngine, FixedPointTarget, Setup, Target
from diffpc_compiler.backend.pass_tensors import MASK, Kept, masked
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.data.vocabulary import Vocabulary, column_names
from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import Format, Formats
from diffpc_compiler.formats.loops import paces
from diffpc_compiler.ir import Graph
from diffpc_compiler.learning.additions import Additions
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.initialization import rescale_for
from diffpc_compiler.learning.measuring import measured
from diffpc_compiler.learning.momentum import MomentumOptimizer
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.intake import Intake
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scores import Score


class Origin(NamedTuple):
    preparation: Preparation
    passes: list[str]
    kept: Kept


class Weights(dict[str, NDArray[np.float32]]):
    """Weights by name. For `set_weights`, they keep their scaling and their passes' tensors."""

    def __init__(self, values: Mapping[str, NDArray[np.float32]], origin: Origin) -> None:
        super().__init__(values)
        self.origin = origin

    def copy(self) -> "Weights":
        return Weights(self, self.origin)

    def __or__(self, changes: Any) -> Any:
        return Weights({**self, **changes}, self.origin)


class Learner:
    """A network with its weights, on one target. `Model` adds the interface for users."""

    def __init__(self, setup: Setup, target: Target, seed: int) -> None:
        self.target, self.seed, self.passes = target, seed, setup.passes
        self.vocabulary = Vocabulary()
        self.history: list[Epoch] = []
        self.has_streamed = False
        setup = setup.from_rounded() if isinstance(target, FixedPointTarget) else setup
        self.setup = setup
        self._engine, self.missing = self._start(setup)
        self._optimizer: MomentumOptimizer | None = None
        self.revision = self._reviewed = 0
        """It goes up whenever the weights change, which tells an open stream to start afresh."""

    def _start(self, setup: Setup) -> tuple[Engine, Additions]:
        """An engine, and what the passes add that it leaves out."""
        if not isinstance(self.target, FixedPointTarget):
            missing = Additions.of(setup)
            setup.kept.update({MASK + name: each for name, each in missing.factors.items()})
            seen = masked(setup.parameters, missing.factors)
            return self.target.engine(replace(setup, parameters=seen)), missing
        engine = self.target.engine(setup)
        for name in setup.kept.keys() - engine.own.names():  # of a pass that has gone
            del setup.kept[name]
        return engine, Additions()

    @property
    def network(self) -> Network:
        """Its `relaxation` has what the automatic settings have come to."""
        return self._engine.network

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the classes, if the data had any."""
        return self.vocabulary.classes

    @classes.setter
    def classes(self, names: Iterable[object] | None) -> None:
        if (classes := None if names is None else tuple(map(str, names))) != self.classes:
            self.vocabulary = replace(self.vocabulary, classes=classes, has_numerals=False)

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the input's columns, if the data was a table with a header."""
        return self.vocabulary.columns

    @columns.setter
    def columns(self, names: Iterable[str] | None) -> None:
        self.vocabulary = replace(self.vocabulary, columns=column_names(names))

    @property
    def is_classifier(self) -> bool:
        """Whether it has learnt classes or, if it has learnt nothing, could tell some apart."""
        if self.history:
            return self.history[-1].train.accuracy is not None
        return self.network.output.classes > 1

    @property
    def intake(self) -> Intake:
        return Intake(self.vocabulary, self.setup.preparation)

    @property
    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the values that the target really uses, in PyTorch's layouts."""
        weights, preparation = self.engine.weights(), self.setup.preparation
        ends = preparation.input, preparation.output
        is_plain = all(end.is_identity and not end.is_open for end in ends)
        origin = Origin(preparation, [step.spelling for step in self.passes], dict(self.setup.kept))
        return weights if is_plain and not origin.kept else Weights(weights, origin)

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
        if self.setup.rounded:
            self.setup = replace(self.setup, rounded={})
        self.revision = self._reviewed = self.revision + 1
        return engine

    @property
    def optimizer(self) -> MomentumOptimizer:
        """Its moments last from one `fit` to the next, until the weights are replaced."""
        if self._optimizer is None:
            self._optimizer = MomentumOptimizer(
                self.network.settings.learn, self.setup.parameters, paces(self.network)
            )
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
        """How well it predicts data that has been checked."""
        assert data.y is not None
        self.check_target()
        return self.setup.preparation.score(self.engine.outputs(data), data.y[data.rows])

    def check_target(self, *, is_learning: bool = False) -> None:
        self.missing.check(f"the target '{self.target.name}'", is_learning=is_learning)

    def close(self) -> None:
        """Stop any processes that the target has started. The model stays usable."""
        self._engine.close()

    def _fixed_point(self) -> FixedPointEngine:
        if not isinstance(engine := self.engine, FixedPointEngine):
            raise CompileError(f"the target '{self.target.name}' has no IR and emits no code")
        return engine

    def naming(self, vocabulary: Vocabulary, y: object) -> Intake:
        """An intake with these names, and those of the classes that it would learn from `y`."""
        is_new = not (self.history or self.has_streamed)
        named = vocabulary.with_classes_of(y, self.network.output, is_new=is_new)
        return Intake(named, self.setup.preparation)

    def measuring(self, intake: Intake, unscaled: Batch) -> Intake:
        """That intake, with whatever of its scaling is still open taken from this data."""
        return Intake(intake.vocabulary, measured(self.network, intake.preparation, unscaled))

    def adopt(self, intake: Intake) -> None:
        """Take data this way from now on. If its engine cannot be made, nothing has changed."""
        setup, old, new = self.setup, self.setup.preparation.input, intake.preparation.input
        setup = replace(setup, preparation=intake.preparation)
        if new.peak == old.peak and (
            new.scale is old.scale or (new.is_identity and old.is_identity)
        ):
            self.setup = setup
            self._engine.setup = replace(self._engine.setup, preparation=intake.preparation)
        else:
            self.engine.flush()
            if is_first := old.is_unknown:
                setup = replace(setup, parameters=self.copied_parameters())
                rescale_for(self.network, new, setup.parameters)
            setup = replace(setup, formats=None, sizes={}, settled=self.frozen_formats())
            self.rebuild(setup, keep_moments=not is_first)
        self.vocabulary = intake.vocabulary

    def frozen_formats(self, but: Iterable[str] = ()) -> dict[str, Format]:
        """The formats of the frozen layers, but for any layer that owns one of these tensors."""
        formats, replaced = self._engine.formats, {name.partition(".")[0] for name in but}
        names = (name for name in self.network.frozen if name.partition(".")[0] not in replaced)
        return {name: formats.weights[name] for name in names} if formats else {}

    def copied_parameters(self, changes: Mapping[str, object] | None = None) -> Tensors:
        parameters = Tensors(self.network.parameter_shapes())
        parameters.assign({**self.setup.parameters, **(changes or {})})
        return parameters

    def rebuild(self, setup: Setup, *, keep_moments: bool = True) -> None:
        """Go on from another setup. If its engine cannot be made, nothing has changed."""
        engine, self.missing = self._start(setup)
        self.close()
        self.setup, self._engine = replace(setup, rounded={}), engine
        self._optimizer = self._optimizer if keep_moments else None
        self.revision = self._reviewed = self.revision + 1
