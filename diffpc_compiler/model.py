"""`Model`: one network on one target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler import model_file, tracing
from diffpc_compiler.data import Samples, as_inputs, as_targets, split_indices
from diffpc_compiler.data.storage import gather
from diffpc_compiler.emit import package_files
from diffpc_compiler.engines.engine import Engine, Setup, Target
from diffpc_compiler.engines.fixed_point import FixedPointEngine
from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.files import write_folder
from diffpc_compiler.formats import Formats
from diffpc_compiler.frontend import format_network
from diffpc_compiler.ir import Graph
from diffpc_compiler.network import Network
from diffpc_compiler.restoring import setup_from_model
from diffpc_compiler.results import Epoch, Run, Score
from diffpc_compiler.standalone.feeding import chunks
from diffpc_compiler.standalone.preparation import Preparation
from diffpc_compiler.streams.stream import THRESHOLD, Stream
from diffpc_compiler.trainability import check_targets, check_trainable
from diffpc_compiler.training import fitting
from diffpc_compiler.training.batches import Batch
from diffpc_compiler.training.optimizer import Optimizer
from diffpc_compiler.training.parameters import Tensors


class Model:
    """Made by `compile` or `load`. Inputs are array-like, and uint8 is read as x / 255."""

    def __init__(self, setup: Setup, target: Target, seed: int) -> None:
        self.network: Network = setup.network
        self.target, self.seed, self.passes = target, seed, setup.passes
        self.classes: tuple[str, ...] | None = None
        """The names of the classes, if the data had any."""
        self.columns: tuple[str, ...] | None = None
        """The names of the input's columns, if the data was a table with a header."""
        self.history: list[Epoch] = []
        self.setup, self._engine = setup, target.engine(setup)
        self._optimizer: Optimizer | None = None
        self.revision = self._reviewed = 0
        """It goes up whenever the weights change, which tells an open stream to start afresh."""

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Model:
        """An independent model, which goes on learning to the same bits as this one would."""
        engine, parameters = self.engine, Tensors(self.network.parameter_shapes())
        engine.flush()
        parameters.assign(self.setup.parameters)
        setup = replace(self.setup, parameters=parameters, formats=engine.formats)
        twin = type(self)(setup, self.target, self.seed)
        twin.engine.take_after(engine)
        twin.classes, twin.columns = self.classes, self.columns
        twin.history = deepcopy(self.history)
        if old := self._optimizer:
            new = twin.optimizer
            new.steps = old.steps
            for name in parameters:
                new.first[name][...], new.second[name][...] = old.first[name], old.second[name]
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Model:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise DataError(
            "a model holds machine code, so it cannot be pickled. Write it with model.save(path), "
            "and read it back with diffpc_compiler.load(path)"
        )

    def __repr__(self) -> str:
        sizes = "-".join(str(layer.size) for layer in self.network.layers)
        return f"<Model {sizes} on {self.target.name}, trained for {len(self.history)} epochs>"

    def _repr_html_(self) -> str:
        from diffpc_compiler.report.summary import notebook_summary

        return str(notebook_summary(self))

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
    def optimizer(self) -> Optimizer:
        """Its moments last from one `fit` to the next, until the weights are replaced."""
        if self._optimizer is None:
            self._optimizer = Optimizer(self.network.settings.learn, self.setup.parameters)
        return self._optimizer

    @property
    def formats(self) -> Formats | None:
        """None on the float target."""
        return self.engine.formats

    @property
    def graph(self) -> Graph:
        """The IR after the last pass."""
        return self._fixed_point().graph

    def set_weights(self, weights: Mapping[str, object]) -> None:
        """Replace some or all of the weights. If this fails, nothing has changed."""
        self._engine.flush()  # with no review, which weights that have diverged would fail
        parameters = Tensors(self.network.parameter_shapes())
        parameters.assign({**self.setup.parameters, **weights})
        self._rebuild(replace(self.setup, parameters=parameters, formats=None))
        self._optimizer = None

    def fit(
        self,
        x: object,
        y: object,
        *,
        epochs: int | None = None,
        validation: float | tuple[object, object] | None = None,
        save_to: str | Path | None = None,
        resume: bool = False,
        progress: bool | None = None,
        on_epoch: Callable[[Epoch], None] | None = None,
    ) -> list[Epoch]:
        """Train on class numbers or float targets, and return what each epoch did.

        `validation` is a fraction of the data to hold out, or other data `(x, y)`. The rate
        decays over this call's epochs. By default, progress shows only on a terminal.

        `save_to` gets the finished model. Until then a checkpoint beside it is written after each
        epoch and on Ctrl-C. The same call with `resume=True` goes on from there, to the same bits.
        """
        if resume and not save_to:
            raise DataError("resume needs save_to, the file that the run was saving to")
        epochs = self.network.settings.learn.epochs if epochs is None else epochs
        if not isinstance(epochs, int | np.integer) or epochs < 0:
            raise DataError(f"epochs must be a whole number, 0 or more, not {epochs!r}")
        data, held_out = self._split(self._data(x, y), validation)
        check_trainable(self.network)
        check_targets(self.network, data.y)
        self._standardize(data)
        try:
            return fitting.fit(
                self,
                data,
                held_out,
                epochs=int(epochs),
                save_to=Path(save_to) if save_to else None,
                resume=resume,
                progress=progress,
                on_epoch=on_epoch,
            )
        except KeyboardInterrupt:
            self.revision += 1  # it may have come between a step and the target's hearing of it
            raise

    def prepare(self, x: object) -> None:
        """Take the statistics of `prepare standardize` from these inputs, as `fit` would."""
        self._standardize(self._data(x))

    def stream(self, *, threshold: float = THRESHOLD) -> Stream:
        """Learn frame by frame. A weight changes only by steps larger than `threshold`."""
        return Stream(self, threshold)

    def predict(self, x: object) -> NDArray[np.float64]:
        """The outputs, `[N, outputs]`."""
        outputs = self.engine.predict_all(as_inputs(x, self.network))
        return outputs.reshape(-1, *self.network.output.shape)

    def evaluate(self, x: object, y: object) -> Score:
        return self.score(self._data(x, y))

    def score(self, data: Batch) -> Score:
        """`evaluate`, on data that has been checked: all of it in order, or a part."""
        assert data.y is not None
        x = data.x if len(data) == len(data.x) else gather(data.x, data.rows)
        return Score.of(self.engine.predict_all(x), data.y[data.rows])

    def relax(self, x: object, y: object) -> Run:
        """One iteration towards `y`, with no learning."""
        runs = []
        for batch in self._batches(self._data(x, y)):
            runs.append(vars(self.engine.relax(batch)))
            self.engine.check_convergence(batch)

        def joined(field: str, name: str) -> NDArray[Any]:
            parts = [run[field][name] for run in runs]
            return np.concatenate(parts).reshape(-1, *self.network.layer(name).shape)

        return Run(**{f: {n: joined(f, n) for n in layers} for f, layers in runs[0].items()})

    def record(
        self, x: object, y: object = None, names: str | Sequence[str] | None = None
    ) -> tracing.Trace:
        """Registers and spikes on each tick of a prediction or, with `y`, of an iteration.

        A name is `hidden.x_T`, `hidden` or `x_T`. The default is all of them. Nothing is learnt.
        """
        if self.formats is None:
            raise CompileError(f"the target '{self.target.name}' has no registers. Use numba")
        data = self._data(x) if y is None else self._data(x, y)
        return tracing.record(tracing.unoptimised(self.engine, self.setup), data, names)

    def gradients(self, x: object, y: object) -> dict[str, NDArray[np.float32]]:
        """What the optimiser would get from these samples as one batch: the mean of −e·φ(x)ᵀ."""
        gradients = Tensors(self.network.parameter_shapes())
        self.engine.differentiate(self._data(x, y), gradients)
        return {name: values.copy(order="C") for name, values in gradients.items()}

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It replaces an earlier model, but no other kind of file."""
        model_file.write(path, self.snapshot())

    def snapshot(self) -> model_file.Saved:
        """What `save` writes. Its tensors are views, which learning goes on to change."""
        setup = self.setup
        self.engine.flush()
        header = model_file.Header(
            network=format_network(self.network),
            formats=self.formats,
            passes=[step.spelling for step in self.passes],
            seed=self.seed,
            columns=None if self.columns is None else list(self.columns),
            classes=None if self.classes is None else list(map(str, self.classes)),
            history=list(self.history),
        )
        return model_file.Saved(header, {**setup.parameters, **setup.preparation.arrays()})

    def restore(self, saved: model_file.Saved, path: Path) -> None:
        """Become what was read from `path`, which is a model of the same network."""
        self._rebuild(setup_from_model(self.network, path, saved, self.passes))
        self.take_names(saved.header)
        self.history, self._optimizer = list(saved.header.history), None

    def report(self, path: str | Path, x: object = None, y: object = None) -> None:
        """Write the page of `diffpc report`, scored and traced on this data if there is any."""
        from diffpc_compiler.report.page import write_report

        samples = None
        if x is not None:
            data = self._data(x) if y is None else self._data(x, y)
            samples = Samples(data.x, data.y)
        write_report(path, self, samples, Path(path).stem)

    def take_names(self, header: model_file.Header) -> None:
        """Use a file's names for the classes and columns, where this model has none."""
        self.classes = self.classes or tuple(header.classes or ()) or None
        self.columns = self.columns or tuple(header.columns or ()) or None

    def emit(self, folder: str | Path) -> None:
        """Write the target's source, with these weights, as a package that runs by itself."""
        write_folder(folder, package_files(self._fixed_point()))

    def close(self) -> None:
        """Stop any processes that the target has started. The model stays usable."""
        self._engine.close()

    def _fixed_point(self) -> FixedPointEngine:
        if not isinstance(engine := self.engine, FixedPointEngine):
            raise CompileError(f"the target '{self.target.name}' has no IR and emits no code")
        return engine

    def _standardize(self, data: Batch) -> None:
        if self.network.settings.standardize and not self.setup.preparation.standardized:
            preparation = Preparation.standardizing(self.network, data.x, data.rows)
            self.engine.flush()
            self._rebuild(replace(self.setup, preparation=preparation, formats=None))

    def _rebuild(self, setup: Setup) -> None:
        engine: Engine = self.target.engine(setup)
        self.close()
        self.setup, self._engine = setup, engine
        self.revision = self._reviewed = self.revision + 1

    def _data(self, x: object, *y: object) -> Batch:
        inputs = as_inputs(x, self.network)
        targets = as_targets(y[0], self.network, len(inputs)) if y else None
        return Batch(inputs, targets, np.arange(len(inputs), dtype=np.int64))

    def _split(self, data: Batch, validation: Any) -> tuple[Batch, Batch | None]:
        if isinstance(validation, Samples):
            validation = validation.x, validation.y
        if isinstance(validation, tuple | list) and len(validation) == 2:
            return data, self._data(*validation)
        if not (validation is None or isinstance(validation, Real)):
            raise DataError("validation is a fraction to hold out, or a pair (x, y)")
        if not validation:
            return data, None
        rest, held_out = split_indices(Samples(data.x, data.y), float(validation), seed=0)
        return replace(data, rows=rest), replace(data, rows=held_out)

    def _batches(self, data: Batch) -> Iterator[Batch]:
        return (data[part] for part in chunks(self.network, len(data)))
