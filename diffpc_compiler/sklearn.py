"""`DiffPCClassifier` and `DiffPCRegressor`: models as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from diffpc_compiler import api
from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.frontend.overrides import override_texts
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.runtime.scores import classes_of

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "hardtanh", "tanh", "sigmoid", "gelu")
TYPES = (np.float64, np.float32)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """It learns `network`, a `.dpc` file or text, or else dense layers sized to the data.

    The other parameters override its settings, unless they are None. `set` overrides any, as in
    `compile`. Once it is fitted, `model_` is the `Model`, and `loss_curve_` has each epoch's loss.
    Several inputs lie end to end in a row of `X`, as a regressor's several outputs do in `y`.
    """

    model_: Model

    def __init__(
        self,
        network: str | Path | None = None,
        *,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        set: Mapping[str, object] | None = None,
        target: str = "numba",
        random_state: Any = 0,
    ) -> None:
        self.network, self.hidden_layer_sizes, self.activation = (
            network,
            hidden_layer_sizes,
            activation,
        )
        self.epochs, self.learning_rate, self.batch_size = epochs, learning_rate, batch_size
        self.set, self.target, self.random_state = set, target, random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as the bytes of its file, so its optimiser starts afresh."""
        state: dict[str, Any] = dict(super().__getstate__())
        if "model_" in state:
            with TemporaryDirectory() as folder:
                self.model_.save(file := Path(folder, "model.safetensors"))
                state["model_"] = file.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            with TemporaryDirectory() as folder:
                (file := Path(folder, "model.safetensors")).write_bytes(state["model_"])
                self.model_ = api.load(file, self.target)

    @property
    def loss_curve_(self) -> list[float]:
        return [epoch.train.loss for epoch in self.model_.history]

    def _compile(self, output: str) -> Model:
        """A new model. `output` is its last term, with `{}` for the layer that feeds it."""
        learn = {"epochs": self.epochs, "lr": self.learning_rate, "batch": self.batch_size}
        overrides = {f"learn.{name}": value for name, value in learn.items() if value is not None}
        changes = [*override_texts(overrides), *override_texts(self.set or ())]
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        text = self.network or self._dense(output)
        model = api.compile(text, self.target, seed=int(seed), set=changes)
        _check_suits(model.network)
        model.columns = getattr(self, "feature_names_in_", None)
        return model

    def _dense(self, output: str) -> str:
        if self.activation not in ACTIVATIONS:
            raise CompileError(
                f"activation is one of {', '.join(ACTIVATIONS)}, not {self.activation!r}"
            )
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(type(size) is int and size > 0 for size in sizes):
            raise CompileError(f"hidden_layer_sizes are whole numbers above 0, not {sizes!r}")
        names = ["x", *(f"hidden{number}" for number in range(1, len(sizes) + 1))]
        layers = (
            f"layer {name} = {self.activation}(dense({source}, {size}))"
            for source, name, size in zip(names, names[1:], sizes, strict=False)
        )
        last = f"output y = {output.format(names[-1])}"
        return "\n".join([f"input x: {self.n_features_in_}", *layers, last])

    def _checked(self, x: Any, *y: Any, reset: bool, **options: Any) -> Any:
        """scikit-learn's own checks, but a DataFrame's columns may come in any order."""
        names = None if reset else getattr(self, "feature_names_in_", None)
        if names is not None and sorted(map(str, getattr(x, "columns", ()))) == sorted(names):
            x = x[list(names)]
        return validate_data(
            self, x, *y, reset=reset, dtype=TYPES, allow_nd=bool(self.network), **options
        )

    def _outputs(self, x: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        x = self._checked(x, reset=False)
        found = self.model_.predict(x)
        parts = found.values() if isinstance(found, dict) else [found]
        return np.hstack([part.reshape(len(x), -1) for part in parts])


def _check_suits(network: Network) -> None:
    """An estimator's rows are independent samples, which searches shuffle and split."""
    if network.delays:
        reader = network.out_of(network.delays[0].name)[0].target
        raise CompileError(
            f"{network.at(reader)}layer '{reader}' reads a delay, but an estimator's rows are not "
            "frames in sequence. Use diffpc_compiler.compile(…).fit(x, y, sequence=ids)"
        )
    if not network.inputs:
        raise CompileError(
            "the network has no input, so an estimator has nothing to predict from. "
            "Use diffpc_compiler.compile(…).fit(None, x)"
        )


class DiffPCClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A spiking classifier. Its dense layers end in a softmax."""

    def fit(self, X: Any, y: Any) -> DiffPCClassifier:
        x, y = self._checked(X, y, reset=True)
        check_classification_targets(y)
        self._begin(unique_labels(y))
        self.model_.fit(x, self._names(y), progress=False)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> DiffPCClassifier:
        """The first call needs all the `classes`."""
        is_first = not self.__sklearn_is_fitted__()
        x, y = self._checked(X, y, reset=is_first)
        check_classification_targets(y)
        if is_first and classes is None:
            raise DataError("classes must be passed on the first call to partial_fit")
        if is_first:
            self._begin(unique_labels(classes))
        self.model_.partial_fit(x, self._names(y))
        return self

    def predict(self, X: Any) -> Any:
        outputs = self._outputs(X)
        return self.classes_[classes_of(outputs[:, : len(self.classes_)])]

    def _has_probabilities(self) -> bool:
        return not self.__sklearn_is_fitted__() or bool(self.model_.network.output.loss.name)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """It needs a network that ends in `softmax` or `sigmoid`."""
        odds = self._outputs(X)[:, : len(self.classes_)]
        odds = np.hstack([1 - odds, odds]) if odds.shape[1] == 1 else odds
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _begin(self, classes: NDArray[Any]) -> None:
        if len(classes) < 2:
            raise DataError("the labels have only one class; give samples of two or more")
        model = self._compile(f"softmax(dense({{}}, {len(classes)}))")
        if len(model.network.outputs) > 1:
            name = model.network.outputs[1].name
            raise CompileError(
                f"{model.network.at(name)}'{name}' is a second output, but a classifier has one "
                "label for each sample. Use diffpc_compiler.compile(…).fit, with labels by name"
            )
        if model.network.output.classes < len(classes):
            raise DataError(
                f"there are {len(classes)} classes, but output '{model.network.output.name}' has "
                f"size {model.network.output.size}; give it one neuron for each class"
            )
        names, are_whole = tuple(map(str, classes)), classes.dtype.kind in "iu"
        model.vocabulary = replace(model.vocabulary, classes=names, has_numerals=are_whole)
        self.model_, self.classes_ = model, classes

    def _names(self, y: NDArray[Any]) -> NDArray[np.str_]:
        if not (is_known := np.isin(y, self.classes_)).all():
            raise DataError(f"the label {y[is_known.argmin()]} is not among the classes")
        return np.asarray(np.array(self.model_.classes)[np.searchsorted(self.classes_, y)])


class DiffPCRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A spiking regressor, of one target or several."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> DiffPCRegressor:
        x, y = self._samples(X, y, is_first=True)
        self.model_.fit(x, y, progress=False)
        return self

    def partial_fit(self, X: Any, y: Any) -> DiffPCRegressor:
        x, y = self._samples(X, y, is_first=not self.__sklearn_is_fitted__())
        self.model_.partial_fit(x, y)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _samples(self, x: Any, y: Any, *, is_first: bool) -> tuple[Any, Any]:
        x, y = self._checked(x, y, reset=is_first, multi_output=True, y_numeric=True)
        y = np.asarray(y, np.float64).reshape(len(y), -1)
        if is_first:
            self.model_ = self._compile(f"dense({{}}, {y.shape[1]})")
        if y.shape[1] != (size := self.model_.network.output.size):
            raise DataError(f"there are {y.shape[1]} targets for each sample, but {size} outputs")
        return x, y
