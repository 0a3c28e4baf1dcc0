"""Choosing the scaling of inputs and targets from the first data that a model learns.

A table's features are standardised one by one. Pictures keep their background at 0, which sends no
spikes, and are only stretched to [0, 1]. No choice but that of leaving data alone depends on its
units, so neither does what is learnt.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import FAR_ABOVE_ONE, FEWEST_PIXELS, WHITE
from diffpc_compiler.learning.survey import Reals, Survey
from diffpc_compiler.network import Conv, Layer, Network
from diffpc_compiler.network.settings import Augment
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scaling import DEVIATIONS, PLAIN, SPIKES, VECTORS, Scaling

LEAST_SPAN, LEAST_CONTRAST = 1 / 3, 1 / 16
"""Pixels that use less of [0, 1] than this, or whose contrast is less, are too faint to keep."""
FULL_CONTRAST = 0.15
"""A picture's contrast is this share of its span or more. Values with long tails have less."""
SPARSE, SMOOTH = 2 / 3, 0.3
"""A row may be a picture if at most this share is lit, or if neighbours so correlate."""
FAINT, RARELY, LITTLE = 1 / 4, 0.1, 0.02
"""Pixels of so small a share of a picture's span are rarely lit, and little of all that is lit."""
LEAST_SIDE = 7
TARGET_CONTRAST = 1 / 8, 2
"""Targets with a contrast between these, and a mean within ±1, are learnt well as they are."""
FEW_SAMPLES = 16
"""Fewer are no evidence against values that are at least not large."""
JITTER, TINY = 1e-14, 1e-30
"""A column is constant if it varies by less than this share of its size, or by less than this."""


def unmeasured(network: Network) -> Preparation:
    """The preparation of initial weights, which can learn under any scaling."""
    is_on = network.settings.prepare.is_on
    return Preparation.identity(network).with_open(input=is_on, output=is_on)


def is_measurable(network: Network, preparation: Preparation) -> bool:
    """Whether `measured` would look at any data."""
    return _wants_inputs(network, preparation.input) or preparation.output.is_open


def measured(network: Network, preparation: Preparation, data: Batch) -> Preparation:
    """The preparation, with each end that is still open taken from this `Intake.unscaled` data."""
    prepare, inputs, outputs = network.settings.prepare, preparation.input, preparation.output
    if _wants_inputs(network, inputs):
        inputs = _of_inputs(network, data)
    if data.y is not None and outputs.is_open:
        if not data.has_classes:
            may_stay = prepare.standardize or inputs.is_identity
            surveys = _surveys(network, network.outputs, data.y, data.rows)
            outputs = _joined([_of_output(*each, may_stay=may_stay) for each in surveys])
        outputs = replace(outputs, is_open=False)
    return replace(preparation, input=inputs, output=outputs)


def by_range(network: Network, preparation: Preparation) -> Preparation:
    """The preparation closed with no data. Inputs of a range far from ±1 are divided by it."""
    closed = preparation.with_open(input=False, output=False)
    inputs, reach = closed.input, closed.input.peak
    suits = LEAST_SPAN <= reach <= FAR_ABOVE_ONE
    if preparation.input.is_open and network.settings.prepare.auto and not suits:
        inputs = replace(inputs, scale=inputs.scale / reach, peak=1, is_measured=True)
    return replace(closed, input=inputs)


def inherited(network: Network, own: Preparation, other: Preparation) -> Preparation:
    """The preparation for weights that learnt under the other one, unless the text rules it out."""
    prepare = network.settings.prepare
    shapes = [(each.network.input_size, each.network.output_size) for each in (own, other)]
    if shapes[0] != shapes[1] or not prepare.is_on:
        return own
    suits = other.input.is_measured and not (prepare.standardize and other.input.is_identity)
    output = other.output if other.output.is_measured else own.output
    return Preparation(own.network, other.input if suits else own.input, output)


def _wants_inputs(network: Network, inputs: Scaling) -> bool:
    return inputs.is_open or (network.settings.prepare.standardize and not inputs.is_measured)


def _of_inputs(network: Network, data: Batch) -> Scaling:
    top = network.input_range[1]
    white = PLAIN if top >= FAR_ABOVE_ONE else SPIKES if top >= 1 else WHITE
    x = replace(Scaling.identity(0), white=white).real(data.x)
    surveys = _surveys(network, network.inputs, x, data.rows)
    if white == SPIKES and not all(survey.is_binary for _, survey in surveys):
        is_unit = network.has_range or all(_is_unit(survey) for _, survey in surveys)
        white = WHITE if is_unit else PLAIN
    choose = _standardized if network.settings.prepare.standardize else _of_input
    return replace(_joined([choose(network, *each) for each in surveys]), white=white)


def _standardized(network: Network, layer: Layer, survey: Survey) -> Scaling:
    """Zero mean and unit variance, even for pixels."""
    bounds = network.input_range if network.has_range or _is_unit(survey) else None
    channels = layer.shape[0] if len(layer.shape) == 3 else 1
    groups = layer.size if len(layer.shape) == 1 and bounds != (0, 1) else channels
    scaling = _standard(survey, groups if bounds else _groups(network, layer, survey) or layer.size)
    if not bounds or (np.abs(scaling.origin * scaling.scale) > DEVIATIONS).any():
        return scaling
    # Near 0, kernels can take off the mean themselves, so bytes stay bytes.
    offset = (-scaling.origin * scaling.scale).astype(np.float32)
    same = Scaling.identity(layer.size, *bounds)
    return replace(same, scale=scaling.scale, offset=offset).tightened()


def _of_input(network: Network, layer: Layer, survey: Survey) -> Scaling:
    groups = _groups(network, layer, survey)
    same = Scaling.identity(layer.size, *network.input_range)
    if network.has_range and same.peak <= FAR_ABOVE_ONE:
        contrast = _contrast_where_varying(survey, groups or layer.size)
        if len(survey.rows) < FEW_SAMPLES or (contrast >= LEAST_CONTRAST * max(1, same.peak)).all():
            return same
    return _of_picture(layer, survey, groups) if groups else _standard(survey, layer.size)


def _of_output(layer: Layer, survey: Survey, *, may_stay: bool) -> Scaling:
    """Probabilities stay as they are. So do other targets that suit, if they `may_stay`."""
    if layer.loss.name or survey.is_binary:
        return Scaling.identity(layer.size)
    if groups := _channels(layer) or int(_is_picture(layer, survey)):
        picture = _of_picture(layer, survey, groups)
        if picture.is_identity:
            return picture
    (least, most), means = TARGET_CONTRAST, survey.sample.mean(axis=0)
    contrast = _contrast_where_varying(survey, groups or layer.size)
    suits = (np.abs(means) <= 1).all() and ((least <= contrast) & (contrast <= most)).all()
    is_unproven = len(survey.rows) < FEW_SAMPLES and np.abs(survey.sample).max() <= 2 * most
    if may_stay and (suits or is_unproven):
        return Scaling.identity(layer.size)
    return picture if groups else _standard(survey, layer.size)


def _groups(network: Network, layer: Layer, survey: Survey) -> int:
    """How many channels a picture or a signal has, each with one scale. A table has none."""
    if len(layer.shape) > 1 and survey.is_bytes and _is_kept(survey, 1).all():
        return 1
    if any(c.pool or isinstance(c.operator, Conv) for c in network.out_of(layer.name)):
        return layer.shape[0]
    return _channels(layer) or int(
        network.settings.augment != Augment() or _is_picture(layer, survey)
    )


def _channels(layer: Layer) -> int:
    """Those of a shape that can only be a picture's, and otherwise 0."""
    return layer.shape[0] if len(layer.shape) == 3 and layer.shape[0] <= layer.shape[2] else 0


def _is_picture(layer: Layer, survey: Survey) -> bool:
    """Whether the values are of one kind, and either sparse or like their neighbours."""
    if len(layer.shape) > 1 and _is_kept(survey, 1).all():
        return True
    if layer.size < FEWEST_PIXELS:
        return False
    (low, high), (floor, top) = survey.extent(layer.size), survey.extent(1)
    lit, spans = survey.lit(layer.size), high - low
    has_form = survey.smoothness() >= SMOOTH or survey.lit(1) <= SPARSE
    if _is_square(layer) and has_form:  # a few pictures leave much of their background faint
        return bool(lit[spans < FAINT**2 * (top - floor)].sum() <= lit.sum() / 4)
    faint = lit[spans < FAINT * (top - floor)]
    is_alike = (faint <= RARELY).all() and faint.sum() <= LITTLE * lit.sum()
    return bool(is_alike and (has_form or survey.is_bytes))


def _is_square(layer: Layer) -> bool:
    """Whether it has as many values as a square picture, grey or colour."""
    sides = (math.sqrt(layer.size / channels) for channels in (1, 3))
    return any(side.is_integer() and side >= LEAST_SIDE for side in sides)


def _of_picture(layer: Layer, survey: Survey, groups: int) -> Scaling:
    """Each channel is left alone, stretched to [0, 1], or standardised."""
    if (is_kept := _is_kept(survey, groups)).all():
        return Scaling.identity(layer.size)
    low, high = survey.extent(groups)
    low, high = np.where(is_kept, 0, low), np.where(is_kept, 1, high)
    has_pixels = len(layer.shape) >= 3 or _is_square(layer) or survey.is_bytes
    has_background = has_pixels | (survey.lit(groups) <= SPARSE)
    is_full = survey.contrast(groups) >= FULL_CONTRAST * (high - low)
    if (is_kept | (has_background & is_full)).all():
        return _affine(layer.size, low, high - low, low, high, 1)
    return _standard(survey, groups)


def _is_kept(survey: Survey, groups: int) -> NDArray[np.bool_]:
    """Whether each channel's values are pixels in [0, 1] already."""
    low, high = survey.extent(groups)
    is_clear = (high - low >= LEAST_SPAN) & (survey.contrast(groups) >= LEAST_CONTRAST)
    return np.asarray((low >= 0) & (high <= 1) & (is_clear | (low == high)))


def _is_unit(survey: Survey) -> bool:
    low, high = survey.extent(1)
    return bool(low >= 0 and high <= 1)


def _contrast_where_varying(survey: Survey, groups: int) -> Reals:
    spans = np.ptp(survey.sample.reshape(len(survey.sample), groups, -1), axis=(0, 2))
    return np.asarray(survey.contrast(groups)[spans > 0])


def _standard(survey: Survey, groups: int) -> Scaling:
    return _affine(survey.x.shape[1], *survey.moments(groups), *survey.extent(groups), DEVIATIONS)


def _affine(
    size: int, origin: Reals, spread: Reals, low: Reals, high: Reals, peak: float
) -> Scaling:
    """(x − origin) / spread in each group. A constant has no spread, so its size stands in."""
    magnitude = np.abs(origin)
    varies = spread > np.maximum(JITTER * magnitude, TINY)
    scale = 1 / np.where(varies, spread, np.where(magnitude > TINY, magnitude, 1))
    origin, scale, low, high = np.repeat([origin, scale, low, high], size // len(origin), axis=1)
    return Scaling(origin, scale.astype(np.float32), np.zeros(size, np.float32), low, high, peak)


def _surveys(
    network: Network, layers: tuple[Layer, ...], values: NDArray[Any], rows: NDArray[np.int64]
) -> list[tuple[Layer, Survey]]:
    return [(layer, Survey(values[:, network.columns[layer.name]], rows)) for layer in layers]


def _joined(parts: list[Scaling]) -> Scaling:
    """The scalings of several layers, end to end."""
    vectors: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in VECTORS}
    return Scaling(**vectors, peak=max(part.peak for part in parts), is_measured=True)
