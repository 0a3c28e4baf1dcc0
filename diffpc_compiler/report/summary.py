"""A model at a glance, for the top of a report and for notebooks."""

import math

from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.report.markup import Markup, table, tag
from diffpc_compiler.report.structure import dimensions


def parameter_count(model: Learner) -> int:
    return sum(map(math.prod, model.network.parameter_shapes().values()))


def notebook_summary(model: Learner) -> Markup:
    """It runs nothing, and leaves all styling to the notebook."""
    formats = model.formats
    layers = table(
        ["layer", "shape", "prediction", "state"],
        (
            [
                layer.name,
                dimensions(layer.shape),
                tag(
                    "code",
                    f"{layer.loss.name}({layer.definition})"
                    if layer.loss.name
                    else layer.definition,
                ),
                str(formats.layers[layer.name].state) if formats else "float",
            ]
            for layer in model.network.layers
        ),
    )
    about = f" on {model.target.name}, with {parameter_count(model):,} parameters"
    last = f"After {model.history[-1]}" if model.history else "No epochs yet"
    return tag("div", tag("p", tag("b", "DiffPC model"), about), layers, tag("p", last))
