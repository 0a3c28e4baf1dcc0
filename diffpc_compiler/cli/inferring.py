"""What `diffpc infer` clamps, and how it shows and scores what comes back."""

import io
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.cli.datasets import test_part
from diffpc_compiler.data import load_for
from diffpc_compiler.data.by_layer import main_layer
from diffpc_compiler.data.npy import read_npy
from diffpc_compiler.data.reading import reading
from diffpc_compiler.errors import DataError
from diffpc_compiler.inference import Inference
from diffpc_compiler.model import Model
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.report.pictures import Side, as_png, as_text, picture_shape, without_half
from diffpc_compiler.runtime.batches import evenly_spaced
from diffpc_compiler.runtime.clamping import Arrays, by_layer, classes_in, mask_rows
from diffpc_compiler.runtime.scores import classes_of
from diffpc_compiler.support.plugins import unknown

MOST_DRAWN, MOST_CLASSES = 16, 1000


def truth_of(
    model: Model, source: str | None, names: Sequence[str], label: str | None, count: int | None
) -> Arrays:
    """The data's values for each layer or, with no data, every class of the one to be clamped."""
    network = model.network
    for name in (name for name in names if name not in network.columns):
        raise DataError(unknown("input or output", name, network.columns))
    if source is None:
        layer = network.layer(names[0]) if len(names) == 1 else None
        if not layer or len(layer.shape) > 1 or layer.size > MOST_CLASSES or picture_shape(layer):
            raise DataError("give --data, or --clamp one layer of classes to draw each of them")
        return {layer.name: np.eye(layer.size)[:count]}
    samples = test_part(load_for(model, source, label=label, only_test=True))
    data = model.intake.batch(samples.x, samples.y)
    places = evenly_spaced(len(data), count or len(data))
    return by_layer(model.setup.preparation, data[places])


@dataclass(frozen=True)
class Question:
    network: Network
    truth: Arrays
    given: Arrays
    known: Arrays

    @classmethod
    def of(
        cls,
        network: Network,
        truth: Arrays,
        names: Sequence[str],
        hidden: str | Path | None,
        noise: float,
        seed: int,
    ) -> "Question":
        main, random = main_layer(network), np.random.default_rng(seed)
        names = names or [e.name for e in (network.inputs if main is network.input else [main])]
        for name in (name for name in names if name not in truth):
            raise DataError(f"the data has no values for '{name}'; leave it out of --clamp")
        given, first = {name: truth[name] for name in names}, network.layer(names[0])
        if noise:
            noisy = given[first.name] + random.normal(0, noise, given[first.name].shape)
            given[first.name] = noisy.clip(*first.loss.bounds)
        count = len(given[first.name])
        mask = mask_rows(_mask(first, hidden, count, random), first, network, count)
        return cls(network, truth, given, {first.name: mask.reshape(count, *first.shape)})

    def summary(self, run: Inference) -> dict[str, Any]:
        energy = run.energy.mean(axis=1)
        return {
            "samples": run.energy.shape[1],
            "cycles": len(energy),
            "clamped": list(self.given),
            "first_energy": float(energy[0]),
            "last_energy": float(energy[-1]),
            "layers": {name: self._figures(run, name) for name in self.truth},
        }

    def describe(self, run: Inference, summary: dict[str, Any], *, draw: bool) -> str:
        lines = [
            f"{summary['samples']:,} samples, with {', '.join(self.given)} clamped",
            "energy {first_energy:.4g}, and {last_energy:.4g} after {cycles:,} cycles".format(
                **summary
            ),
        ]
        for name, figures in summary["layers"].items():
            lines += [f"{name}: {_WORDS[key].format(value)}" for key, value in figures.items()]
        if draw and (layer := self._drawn):
            rows = self._rows(run, layer)
            width = len(as_text(layer, run.states[layer.name][:1], (0, 1)).partition("\n")[0]) + 3
            if count := (shutil.get_terminal_size().columns + 3) // width:
                for title, row in rows.items():
                    lines += ["", f"{title}:", as_text(layer, row[:count], self._span(run, layer))]
        return "\n".join(lines)

    def check_drawable(self) -> Layer:
        if not (layer := self._drawn):
            raise DataError("no input or output is a picture; write an .npz instead")
        return layer

    def png(self, run: Inference) -> bytes:
        layer = self.check_drawable()
        rows = [row[:MOST_DRAWN] for row in self._rows(run, layer).values()]
        return as_png(layer, rows, self._span(run, layer))

    @property
    def _drawn(self) -> Layer | None:
        """An output comes first, as a picture that goes in whole does not change."""
        ends = (*self.network.outputs, *self.network.inputs)
        return next((layer for layer in ends if picture_shape(layer)), None)

    def _rows(self, run: Inference, layer: Layer) -> Arrays:
        name, rows = layer.name, {}
        if name in self.given:
            rows["before"] = np.where(self.known.get(name, True), self.given[name], np.nan)
        is_whole = name in self.given and np.all(self.known.get(name, True))
        rows["after"] = (
            run.predictions.get(name, run.states[name]) if is_whole else run.states[name]
        )
        if name in self.truth and not np.array_equal(self.truth[name], rows.get("before", ())):
            rows["original"] = self.truth[name]
        return rows

    def _span(self, run: Inference, layer: Layer) -> tuple[float, float]:
        if (values := self.truth.get(layer.name)) is None:
            values = run.states[layer.name]
        return float(values.min()), float(values.max())

    def _figures(self, run: Inference, name: str) -> dict[str, float]:
        truth, figures = self.truth[name], {}
        is_free = ~np.broadcast_to(self.known.get(name, name in self.given), truth.shape)
        labels = classes_in(self.network, {name: truth}).get(name)
        if labels is not None and is_free.all():
            inferred = classes_of(run.states[name].reshape(len(truth), -1))
            figures["accuracy"] = float((inferred == labels).mean())
        elif is_free.any():
            figures["inferred_error"] = float(np.square(run.states[name] - truth)[is_free].mean())
        if name in self.given and (self.given[name] != truth).any():
            figures["given_error"] = float(np.square(self.given[name] - truth).mean())
        if name in self.given and name in run.predictions and labels is None:
            figures["predicted_error"] = float(np.square(run.predictions[name] - truth).mean())
        return figures


_WORDS = {
    "accuracy": "accuracy {:.2%}",
    "inferred_error": "mean square error {:.3g} in what was inferred",
    "given_error": "mean square error {:.3g} as it was given",
    "predicted_error": "mean square error {:.3g} in its prediction",
}


def as_npz(run: Inference) -> bytes:
    """No layer's name has a full stop, so these names cannot clash."""
    arrays: dict[str, Any] = {"energy": run.energy}
    arrays |= {f"{name}.state": values for name, values in run.states.items()}
    arrays |= {f"{name}.prediction": values for name, values in run.predictions.items()}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _mask(
    layer: Layer, hidden: str | Path | None, count: int, random: np.random.Generator
) -> NDArray[Any] | bool:
    if hidden is None:
        return True
    if isinstance(hidden, Path):
        with reading(hidden):
            return read_npy(hidden)
    for side in (side for side in get_args(Side) if side == hidden.lower()):
        return without_half(layer, side)
    try:
        share = float(hidden)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise DataError(
            f"--hide takes top, bottom, left, right or a share such as 0.5, not {hidden!r}"
        )
    return random.random((count, *layer.shape)) >= share
