"""What a generative model infers: pictures from half of themselves, from noise, and from labels."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.inference import CYCLES, infer
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.report.charts import Series, chart
from diffpc_compiler.report.markup import Markup, figure, note, tag
from diffpc_compiler.report.pictures import as_png, picture_shape, without_half
from diffpc_compiler.report.subject import Subject
from diffpc_compiler.runtime.batches import evenly_spaced
from diffpc_compiler.runtime.clamping import by_layer, classes_in

SHOWN, NOISE = 12, 0.3
"""So many samples are drawn. Noise has this share of their range as its deviation."""


def drawn_layer(network: Network) -> Layer | None:
    """The output that is a picture, in a network that has latents."""
    pictures = (layer for layer in network.outputs if picture_shape(layer))
    return next(pictures, None) if network.has_latents else None


def before_and_after(subject: Subject) -> Iterator[Markup]:
    layer, data, model = drawn_layer(subject.network), subject.data, subject.model
    assert layer
    if data is None or data.y is None:
        yield note("This needs pictures: give --data.")
        return
    places = evenly_spaced(len(data), SHOWN)
    given = by_layer(subject.preparation, data[places])
    name, whole = layer.name, given[layer.name]
    span = float(whole.min()), float(whole.max())

    def sheet(title: str, rows: Mapping[str, NDArray[Any]]) -> Markup:
        png = base64.b64encode(as_png(layer, list(rows.values()), span)).decode()
        caption = f"{title}. From the top: {', '.join(rows)}"
        return figure(caption, tag("img", src=f"data:image/png;base64,{png}", alt=caption))

    known = without_half(layer, "bottom")
    run = infer(model, {name: whole}, {name: known}, CYCLES)
    error = np.square(run.states[name] - whole)[:, ~known].mean()
    rows = {"given": np.where(known, whole, np.nan), "inferred": run.states[name], "whole": whole}
    yield sheet(f"The lower half comes back with a mean square error of {error:.3g}", rows)

    noisy = whole + np.random.default_rng(0).normal(0, NOISE * np.ptp(span), whole.shape)
    noisy = noisy.clip(*layer.loss.bounds)
    clean = infer(model, {name: noisy}, None, CYCLES).predictions[name]
    errors = (np.square(each - whole).mean() for each in (noisy, clean))
    title = "Noise's mean square error goes from {:.3g} to {:.3g}".format(*errors)
    yield sheet(title, {"given": noisy, "predicted": clean})

    for label in classes_in(subject.network, given):
        classes = np.eye(given[label].shape[1])[: 2 * SHOWN]
        drawn = infer(model, {label: classes}, None, CYCLES).states[name]
        yield sheet(f"Each class of {label}, with nothing else clamped", {"drawn": drawn})
    energy = [Series("energy", np.arange(1, CYCLES + 1), run.energy.mean(axis=1))]
    yield chart(
        "Energy while the lower half is inferred", "cycle", energy, floor=0, size=(510, 240)
    )
