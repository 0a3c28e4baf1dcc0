"""How it learnt, and how it does on the data."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.report.charts import Series, chart
from diffpc_compiler.report.markup import Markup, figure, note, shortened, svg, table, tag
from diffpc_compiler.report.subject import Subject
from diffpc_compiler.runtime.scores import Score, class_labels, classes_of

MOST_NAMED, MOST_CELLS = 24, 120
"""More classes than the first get a picture and no table. More than the second share its cells."""


def curves(subject: Subject) -> Iterator[Markup]:
    history = subject.model.history
    if not history:
        yield note("This model has no epochs in its history.")
        return
    numbers = [epoch.number for epoch in history]

    def both(value: Callable[[Score], float | None]) -> list[Series]:
        train: Any = [value(e.train) for e in history]
        held_out: Any = [e.validation and value(e.validation) for e in history]
        return [Series("training", numbers, train), Series("validation", numbers, held_out)]

    charts = [chart("Loss", "epoch", both(lambda score: score.loss), floor=0)]
    if history[-1].train.accuracy is not None:
        accuracy = both(lambda score: score.accuracy)
        charts.append(chart("Accuracy", "epoch", accuracy, write=lambda v: f"{100 * v:.4g}%"))
    if any(spikes := [epoch.traffic.error_spikes_per_neuron for epoch in history]):
        errors = [Series("error spikes", numbers, spikes)]
        charts.append(chart("Error spikes a neuron", "epoch", errors, floor=0))
    yield tag("div", charts, class_="row")


def predictions(subject: Subject) -> Iterator[Markup]:
    y, score = subject.y, subject.score
    if y is None or score is None:
        yield note("This needs labelled data: give --data.")
        return
    yield note(f"On {score.samples:,} samples: {score}.")
    network, preparation = subject.network, subject.preparation
    outputs = preparation.answers(subject.outputs)
    y = y if y.ndim == 1 else preparation.output.unscaled(y)
    for layer in network.outputs:
        at = network.columns[layer.name]
        own, wanted = outputs[:, at], y if y.ndim == 1 else y[:, at]
        if len(network.outputs) > 1:
            yield tag("h3", layer.name)
        if class_labels(layer, wanted) is not None:
            yield _classes(own, wanted, layer.classes, subject.model.classes or ())
        else:
            yield _regression(own, wanted)


def _classes(outputs: NDArray[Any], y: NDArray[Any], count: int, known: Sequence[str]) -> Markup:
    given = dict(enumerate(known))
    names = [given.get(index, str(index)) for index in range(count)]
    true, predicted = y if y.ndim == 1 else classes_of(y), classes_of(outputs)
    pairs = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
    matrix = _matrix(pairs, names) if count <= MOST_NAMED else _picture(true, predicted, count)
    mistakes = [[names[a], names[b], n] for (a, b), n in pairs.most_common() if a != b][:10]
    worst = figure("Commonest mistakes", table(["true", "predicted", "samples"], mistakes))
    title = "Confusion matrix: true down, predicted across"
    return tag("div", figure(title, matrix), worst if mistakes else None, class_="row")


def _regression(outputs: NDArray[Any], y: NDArray[Any]) -> Markup:
    def one(k: int) -> Markup:
        ends = [y[:, k].min(), y[:, k].max()]
        series = [Series("predicted", y[:, k], outputs[:, k], "dots")]
        return chart(f"Output {k}", "target", [*series, Series("ideal", ends, ends, "dashes")])

    return tag("div", map(one, range(min(y.shape[1], 6))), class_="row")


def _matrix(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> Markup:
    short = [tag("span", shortened(name, 24), title=name) for name in names]
    rows = [tag("tr", tag("td"), (tag("th", name) for name in short))]
    for true, name in enumerate(short):
        counts = [pairs[true, predicted] for predicted in range(len(names))]
        cells = (
            tag(
                "td",
                count or None,
                class_="c0" if predicted == true else "c1",
                style=f"--share:{(count / max(sum(counts), 1)) ** 0.5:.0%}",
            )
            for predicted, count in enumerate(counts)
        )
        rows.append(tag("tr", tag("th", name), cells))
    style = "matrix upright" if max(map(len, names)) > 3 else "matrix"
    return tag("div", tag("table", rows, class_=style), class_="scroll")


def _picture(true: NDArray[Any], predicted: NDArray[Any], classes: int) -> Markup:
    cells, side = min(classes, MOST_CELLS), 480
    counts, size = np.zeros((cells, cells)), side / cells
    np.add.at(counts, (true * cells // classes, predicted * cells // classes), 1)
    shares = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    marks = (
        tag(
            "path",
            d=f"M{column * size:.1f} {row * size:.1f}h{size:.1f}v{size:.1f}h-{size:.1f}z",
            opacity=f"{shares[row, column]:.2f}",
            class_="solid c0" if row == column else "solid c1",
        )
        for row, column in np.argwhere(counts).tolist()
    )
    border = tag("rect", width=side, height=side, class_="axis")
    caption = tag("text", f"{classes:,} classes in order, on {cells} rows", x=0, y=side + 18)
    return svg(side, side + 24, "the confusion matrix", border, marks, caption)
