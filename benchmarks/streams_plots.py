"""The figures of docs/streams.md."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from PIL import Image

from diffpc_compiler.support.files import write_atomically

Curves = Mapping[str, tuple[Any, Any]]


def plot_epochs(accuracy: Curves, updates: Curves, path: Path) -> None:
    figure, (left, right) = _new(2)
    _draw(left, accuracy, "epoch", "held-out accuracy, %")
    _draw(right, updates, "epoch", "weight updates a frame")
    _save(figure, right, path)


def plot_steps(accuracy: Curves, errors: Curves, path: Path) -> None:
    figure, (left, right) = _new(2)
    names = list(dict.fromkeys([*errors, *accuracy]))
    _draw(left, accuracy, "steps", "validation accuracy, %", names, marker="o")
    _draw(right, errors, "steps", "error of the first layer's update", names, marker="o")
    ticks = sorted({step for steps, _ in errors.values() for step in steps})
    for axes in left, right:
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())
    right.set(yscale="log", ylim=(1e-3, None))
    _save(figure, right, path)


def plot_burst(counts: Any, path: Path) -> None:
    figure, (axes,) = _new(1)
    axes.bar(np.arange(len(counts)), counts, width=1, label="activity spikes")
    axes.axvline(len(counts) / 2 - 0.5, color="C3", linestyle=":", label="moves one pixel")
    axes.set(xlabel="tick", ylabel="spikes in all layers")
    _save(figure, axes, path)


def _new(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4 + 3.5 * count, 3.6), dpi=90, layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _draw(axes: Any, curves: Curves, x: str, y: str, names: Any = None, **style: Any) -> None:
    """Curves whose names differ only after a semicolon share a colour."""
    parts = [name.partition(";") for name in names or curves]
    kinds, variants = (list(dict.fromkeys(part[k] for part in parts)) for k in (0, 2))
    for name, points in curves.items():
        kind, _, variant = name.partition(";")
        line = f"C{kinds.index(kind)}" + ("-", "--", ":")[variants.index(variant)]
        axes.plot(*points, line, label=name, markersize=3, **style)
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)


def _save(figure: Figure, labelled: Any, path: Path) -> None:
    figure.legend(*labelled.get_legend_handles_labels(), loc="outside right center", fontsize=8)
    figure.savefig(drawn := BytesIO(), format="png")
    Image.open(drawn).convert("RGB").quantize(128).save(small := BytesIO(), "PNG", optimize=True)
    write_atomically(path, small.getvalue())
