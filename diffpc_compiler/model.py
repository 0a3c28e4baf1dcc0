"""`Model`: one network on one target."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointTarget, Setup
from diffpc_compiler.backend.emit import package_files
from diffpc_compiler.backend.pass_tensors import MEMORY, before_masks, unmasked
from diffpc_compiler.backend.results import Run
from diffpc_compiler.data.loaders import inputs_of, is_loader
from diffpc_compiler.data.named import bare
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.equivalence import tracing
from diffpc_compiler.errors import CompileError, DataError, TrainingWarning
from diffpc_compiler.frontend.trainability import cut_off_layers
from diffpc_compiler.inference import CYCLES, Inference, infer
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.learning.lanes import in_context
from diffpc_compiler.learning.learner import Learner, Weights
from diffpc_compiler.learning.loop import train
from diffpc_compiler.learning.measuring import inherited
from diffpc_compiler.learning.progress import say
from diffpc_compiler.learning.runs import FirstSamples, labelled, partial_run, whole_run
from diffpc_compiler.learning.stream import THRESHOLD, Stream
from diffpc_compiler.learning.verdict import judge
from diffpc_compiler.runtime import Batch, chunks
from diffpc_compiler.runtime.intake import check_sequences
from diffpc_compiler.runtime.rolls import bounds_of
from diffpc_compiler.runtime.scores import Score, by_sequence
from diffpc_compiler.storage import model_file
from diffpc_compiler.storage.checkpoints import Checkpoints
from diffpc_compiler.storage.restoring import snapshot
from diffpc_compiler.support.files import write_folder


class Model(Learner):
    """Made by `compile` or `load`. Inputs are array-like, and uint8 is read as x / 255."""

    _first: FirstSamples | None = None

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Model:
        """An independent model, which goes on learning to the same bits as this one would."""
        engine = self.engine
        engine.flush()
        parameters, kept = self.copied_parameters(), dict(self.setup.kept)
        setup = replace(self.setup, parameters=parameters, formats=engine.formats, kept=kept)
        twin = type(self)(setup, self.target, self.seed)
        twin.engine.copy_state_from(engine)
        twin.vocabulary, twin._first = self.vocabulary, self._first
        twin.history = deepcopy(self.history)
        twin.revision = twin._reviewed = self.revision  # which seeds a stream's noise
        if old := self._optimizer:
            new = twin.optimizer
            new.steps = old.steps
            for name in setup.parameters:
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
    def memories(self) -> dict[str, NDArray[np.float64]]:
        """The real values of the memories that its passes change, by `layer.register`."""
        found = (
            (key.removeprefix(MEMORY), v)
            for key, v in self.setup.kept.items()
            if key.startswith(MEMORY)
        )
        return {name.replace(":", "."): values.copy() for name, values in found}

    def set_weights(self, weights: Mapping[str, object]) -> None:
        """Replace some or all of the weights. If this fails, nothing has changed.

        Weights on the input or the output fix the scaling there. Another model's bring theirs,
        and the tensors of its passes.
        """
        self._engine.flush()  # with no review, which weights that have diverged would fail
        parameters, network = self.copied_parameters(weights), self.network
        preparation, is_whole = self.setup.preparation, weights.keys() == parameters.keys()
        kept = {} if is_whole else self.setup.kept
        if isinstance(weights, Weights) and is_whole:
            theirs, passes, kept = weights.origin
            preparation = inherited(network, preparation, theirs)
            if passes == [step.spelling for step in self.passes]:  # the masks will act again
                parameters.assign(before_masks(parameters, kept))
        else:
            given = [c for c in network.connections if c.weight in weights]
            roles = {network.origin(name).role for c in given for name in (c.source, c.target)}
            preparation = preparation.with_open(
                input=preparation.input.is_open and "input" not in roles,
                output=preparation.output.is_open and "output" not in roles,
            )
        setup = Setup(self.setup.network, parameters, preparation, self.passes, kept=unmasked(kept))
        self.rebuild(replace(setup, settled=self.frozen_formats(but=weights)), keep_moments=False)
        self._first = None

    def fit(
        self,
        x: object,
        y: object = None,
        *,
        sequence: object = None,
        epochs: int | None = None,
        validation: object = None,
        save_to: str | Path | None = None,
        resume: bool = False,
        progress: bool | None = None,
        on_epoch: Callable[[Epoch], None] | None = None,
        check: bool = True,
    ) -> list[Epoch]:
        """Train on labels or real targets, and return what each epoch did.

        With no `y`, `x` is a loader: any iterable of `(x, y)` batches, each of which is one step.
        Several inputs or outputs go in dicts, by name, and a network with no input takes None.
        Rows that share an id in `sequence` are frames, in order, and `y` labels each frame or each
        sequence. The first call measures the data, and scales it from then on.

        `validation` is a fraction of the data to hold out, other data `(x, y)`, or a loader. The
        rate decays over this call's epochs. By default, progress shows only on a terminal.

        `save_to` gets the finished model. Until then a checkpoint beside it is written after each
        epoch and on Ctrl-C. The same call with `resume=True` goes on from there, to the same bits.

        If the run leaves a bad model, each cause is a `TrainingWarning`, and is in the last
        epoch's `problems`. `check=False` skips that verdict.
        """
        if resume and not save_to:
            raise DataError("resume needs save_to, the file that the run was saving to")
        if epochs is not None and (not isinstance(epochs, int | np.integer) or epochs < 0):
            raise DataError(f"epochs must be a whole number, 0 or more, not {epochs!r}")
        batches = whole_run(
            self, x, y, sequence, validation, None if epochs is None else int(epochs)
        )
        self._first = None
        for warning in cut_off_layers(self.network) if check else ():
            warnings.warn(warning, TrainingWarning, stacklevel=2)
        files = Checkpoints(batches, Path(save_to)) if save_to else None
        if files and (note := files.resume() if resume else files.start()):
            say(note, progress)

        def show(epoch: Epoch) -> None:
            say(epoch, progress)
            if on_epoch:
                on_epoch(epoch)

        self._train(batches, show, files, progress)
        history = self.history[len(self.history) - batches.course.epochs :]
        if check and history and (problems := judge(self, batches.data, history)):
            history[-1] = self.history[-1] = replace(history[-1], problems=problems)
            for problem in problems:
                warnings.warn(str(problem), TrainingWarning, stacklevel=2)
        return history

    def partial_fit(
        self, x: object, y: object, *, sequence: object = None, classes: object = None
    ) -> Epoch:
        """Learn from these samples once, going on with the optimiser and the rate of earlier calls.

        `classes` lists all the labels, for when they are numbers that the first call does not show.
        """
        run, self._first = partial_run(self, x, y, sequence, classes, self._first)
        self._train(run, lambda epoch: None, None, False)
        self.optimizer.steps = run.course.elapsed  # which local learning does not count
        return self.history[-1]

    def prepare(self, x: object, y: object = None) -> None:
        """Take the scaling and the names from this data, as the first `fit` would."""
        x, y = bare(x, y, self.network)
        intake = self.naming(self.vocabulary.with_columns_of(x, y), y)
        intake = self.measuring(intake, intake.unscaled(x, y))
        intake.batch(x, y)
        self.adopt(intake)

    def stream(self, *, threshold: float = THRESHOLD, tolerance: float = 0) -> Stream:
        """Learn frame by frame. A weight changes only by steps larger than `threshold`.

        A frame whose outputs are nearer than `tolerance` to its target is not learnt.
        """
        return Stream(self, threshold, tolerance)

    def predict(self, x: object, *, sequence: object = None, per_sequence: bool = False) -> Any:
        """The outputs, `[N, outputs]`, or a dict of several. A `softmax` gives probabilities.

        With `per_sequence`, there is a row for each sequence, and not for each frame.
        """
        if self.missing.to_predict:
            self.check_target()
        intake, engine = self.intake, self.engine
        if sequence is not None or per_sequence or engine.network.delays:
            check_sequences(engine.network, sequence)
            data = intake.batch(x, None, sequence)
            if per_sequence:
                return intake.answers(self._by_sequence(data, are_classes=self.is_classifier))
            return intake.answers(engine.outputs(data)[np.argsort(data.rows)])
        if type(x) is not np.ndarray and not isinstance(x, Sequence) and is_loader(x):
            parts = [engine.predict_all(intake.inputs(inputs)) for inputs in inputs_of(x)]
            return intake.answers(np.concatenate(parts))
        return intake.answers(engine.predict_all(intake.inputs(x)))

    def evaluate(
        self,
        x: object,
        y: object = None,
        *,
        sequence: object = None,
        per_sequence: bool | None = None,
    ) -> Score:
        """The score on these samples or, with no `y`, on a loader's.

        It counts sequences if `y` labels those, and otherwise frames, unless `per_sequence` says.
        """
        check_sequences(self.network, sequence)
        data = labelled(self.intake, x, y, sequence)
        if per_sequence is None and sequence is not None:
            per_sequence = Sequences.of(sequence, len(data)).are_labelled_whole(y)
        if not per_sequence:
            return self.score(data)
        assert data.y is not None
        self.check_target()
        outputs = self._by_sequence(data, are_classes=data.has_classes or self.is_classifier)
        firsts, lengths = bounds_of(data)
        return self.setup.preparation.score(outputs, data.y[data.rows[firsts + lengths - 1]])

    def infer(self, clamped: object, *, known: object = None, cycles: int = CYCLES) -> Inference:
        """Hold the named layers at these values, and relax all the others. Nothing is learnt.

        `known` has masks by name, which are true in the neurons to hold. The rest are inferred too.
        """
        return infer(self, clamped, known, cycles)

    def relax(self, x: object, y: object, *, sequence: object = None) -> Run:
        """One iteration towards `y`, with no learning."""
        runs = []
        for batch in self._batches(self._data(x, y, sequence)):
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
        data = self.intake.batch(x, y)
        return tracing.record(tracing.unoptimised(self.engine, self.setup), data, names)

    def gradients(
        self, x: object, y: object, *, sequence: object = None
    ) -> dict[str, NDArray[np.float32]]:
        """What the optimiser would get from these samples as one batch: the mean of −e·φ(x)ᵀ/β."""
        gradients = self.engine.gradients(self._data(x, y, sequence))
        return {name: values.copy(order="C") for name, values in gradients.items()}

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It replaces an earlier model, but no other kind of file."""
        model_file.write(path, snapshot(self))

    def report(
        self, path: str | Path, x: object = None, y: object = None, *, sequence: object = None
    ) -> None:
        """Write the page of `diffpc report`, scored and traced on this data if there is any."""
        from diffpc_compiler.report.page import write_report

        data = None if x is None and y is None else self.intake.batch(x, y, sequence)
        write_report(path, self, data, Path(path).stem)

    def emit(self, folder: str | Path) -> None:
        """Write the target's source, with these weights, as a package that runs by itself."""
        engine = self._fixed_point()
        assert isinstance(self.target, FixedPointTarget)
        write_folder(folder, package_files(self.target, engine, self.vocabulary))

    def _data(self, x: object, y: object, sequence: object) -> Batch:
        """The samples in their own order. Each frame of a sequence has its past."""
        data = labelled(self.intake, x, y, sequence)
        return in_context(self.engine, data, np.argsort(data.rows))

    def _by_sequence(self, data: Batch, *, are_classes: bool) -> NDArray[np.float64]:
        if data.ages is None:
            raise DataError("per_sequence needs the rows' ids, as sequence=ids")
        return by_sequence(self.engine.outputs(data), bounds_of(data)[0], are_classes=are_classes)

    def _train(self, run: ShuffledBatches, *arguments: Any) -> None:
        try:
            train(run, *arguments)
        except KeyboardInterrupt:
            self.revision += 1  # it may have come between the optimiser's step and `Machine.load`
            raise

    def _batches(self, data: Batch) -> Iterator[Batch]:
        return (data[part] for part in chunks(self.network, len(data)))
