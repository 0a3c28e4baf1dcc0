"""When a model measures its data: each end of its preparation is open until it has learnt."""

from dataclasses import replace

import numpy as np

from diffpc_compiler.data.conform import FAR_ABOVE_ONE
from diffpc_compiler.learning.scalings import FEW_SAMPLES, LEAST_SPAN, of_inputs, of_outputs, woken
from diffpc_compiler.learning.survey import Survey
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scaling import Scaling


def unmeasured(network: Network) -> Preparation:
    """The preparation of initial weights, which can learn under any scaling."""
    is_on = network.settings.prepare.is_on
    return Preparation.identity(network).with_open(
        input=is_on and bool(network.inputs), output=is_on
    )


def is_measurable(network: Network, preparation: Preparation) -> bool:
    """Whether `measured` may take either end afresh."""
    return _wants_inputs(network, preparation.input, FEW_SAMPLES) or preparation.output.is_open


def measured(network: Network, preparation: Preparation, data: Batch) -> Preparation:
    """The preparation, with each end that is still open taken from this `Intake.unscaled` data."""
    inputs, outputs, is_few = preparation.input, preparation.output, len(data) < FEW_SAMPLES
    if _wants_inputs(network, inputs, len(data)):
        inputs = replace(of_inputs(network, data), is_open=is_few)
    elif not inputs.scale.all():
        inputs = woken(network, inputs, Survey(inputs.real(data.x), data.rows))
    if data.has_classes and outputs.is_open and outputs.is_identity:
        outputs = replace(outputs, is_open=False)
    elif data.y is not None and not data.has_classes and _is_due(outputs, len(data)):
        may_stay = network.settings.prepare.standardize or inputs.is_identity
        outputs = of_outputs(network, data, may_stay=may_stay)
        outputs = replace(outputs, is_open=is_few or not np.ptp(data.y, axis=0).any())
    return replace(preparation, input=inputs, output=outputs)


def by_range(network: Network, preparation: Preparation) -> Preparation:
    """The preparation closed with no data. Inputs of a range far from ±1 are divided by it."""
    closed = preparation.with_open(input=False, output=False)
    inputs, reach = closed.input, closed.input.peak
    suits = LEAST_SPAN <= reach <= FAR_ABOVE_ONE
    if preparation.input.is_unknown and network.settings.prepare.auto and not suits:
        inputs = replace(inputs, scale=inputs.scale / reach, peak=1, is_measured=True)
    return replace(closed, input=inputs)


def inherited(network: Network, own: Preparation, other: Preparation) -> Preparation:
    """The preparation for weights that learnt under the other one, unless the text rules it out."""
    prepare, closed = network.settings.prepare, own.with_open(input=False, output=False)
    shapes = [(each.network.input_size, each.network.output_size) for each in (own, other)]
    if shapes[0] != shapes[1] or not prepare.is_on:
        return closed
    suits = other.input.is_measured and not (prepare.standardize and other.input.is_identity)
    inputs = other.input if suits else own.input if other.input.is_open else closed.input
    outputs = own.output if other.output.is_open else closed.output
    return Preparation(own.network, inputs, other.output if other.output.is_measured else outputs)


def _wants_inputs(network: Network, inputs: Scaling, samples: int) -> bool:
    standardize = network.settings.prepare.standardize and bool(network.inputs)
    return _is_due(inputs, samples) or (standardize and not inputs.is_measured)


def _is_due(scaling: Scaling, samples: int) -> bool:
    """One that was taken from a few samples waits for more than a few."""
    return scaling.is_unknown or (scaling.is_open and samples >= FEW_SAMPLES)
