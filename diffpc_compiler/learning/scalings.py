"""Choosing the scaling that suits some inputs or targets.

A table's features are standardised one by one. Pictures keep their background at 0, which sends no
spikes, and are only stretched to [0, 1]. No choice but that of leaving data alone depends on its
units, so neither does what is learnt.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import FAR_ABOVE_ONE, WHITE
from diffpc_compiler.learning.pictures import SPARSE, count_channels, is_scanned
from diffpc_compiler.learning.survey import Reals, Survey
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.scaling import DEVIATIONS, PLAIN, SPIKES, Scaling

LEAST_SPAN, LEAST_CONTRAST = 1 / 3, 1 / 16
"""Pixels that use less of [0, 1] than this, or whose contrast is less, are too faint to keep."""
FULL_CONTRAST = 0.15
"""A picture's contrast is this share of its span or more. Values with long tails have less."""
TARGET_CONTRAST = 1 / 8, 2
"""Targets with a contrast between these, and a mean within ±1, are learnt well as they are."""
OFF_CENTRE = 3
"""A table's feature needs centring if its mean is more than this many times its contrast."""
FEW_SAMPLES = 16
"""Fewer are no evidence against a declared range, and a scaling taken from them stays open."""
JITTER, TINY = 1e-14, 1e-30
"""A column is constant if it varies by less than this share of its size, or by less than this."""


def woken(network: Network, scaling: Scaling, survey: Survey) -> Scaling:
    """With a scale for each input that was constant until now. That constant still maps to 0."""
    size = len(scaling.scale)
    is_alone = len(network.inputs) == 1
    groups = network.input.shape[0] if is_alone and is_scanned(network, network.input) else size
    found = [*survey.extent(groups), *survey.moments(groups)]
    low, high, mean, deviation = np.repeat(found, size // groups, axis=1)
    spread = np.hypot(deviation, mean - scaling.origin)
    if not (wakes := (scaling.scale == 0) & _varies(spread, scaling.origin)).any():
        return scaling
    scale = np.divide(1, spread, out=scaling.scale.copy(), where=wakes, casting="same_kind")
    low, high = np.minimum(low, scaling.low), np.maximum(high, scaling.high)
    return replace(scaling, scale=scale, low=low, high=high)


def of_inputs(network: Network, data: Batch) -> Scaling:
    top = network.input_range[1]
    white = PLAIN if top >= FAR_ABOVE_ONE else SPIKES
    if network.has_range and white == SPIKES and data.x.dtype == np.uint8 and data.x.max() > top:
        white = WHITE
    x = replace(Scaling.identity(0), white=white).real(data.x)
    surveys = _surveys(network, network.inputs, x, data.rows)
    if white == SPIKES and not all(survey.is_binary for _, survey in surveys):
        is_unit = network.has_range or all(_is_unit(survey) for _, survey in surveys)
        white = WHITE if is_unit else PLAIN
    choose = _standardized if network.settings.prepare.standardize else _of_input
    return replace(_joined([choose(network, *each) for each in surveys]), white=white)


def of_outputs(network: Network, data: Batch, *, may_stay: bool) -> Scaling:
    assert data.y is not None
    surveys = _surveys(network, network.outputs, data.y, data.rows)
    return _joined([_of_output(network, *each, may_stay=may_stay) for each in surveys])


def _standardized(network: Network, layer: Layer, survey: Survey) -> Scaling:
    """Zero mean and unit variance, even for pixels."""
    bounds = layer.span if layer.range or _is_unit(survey) else None
    channels = layer.shape[0] if len(layer.shape) == 3 else 1
    groups = layer.size if len(layer.shape) == 1 and bounds != (0, 1) else channels
    scaling = _standard(
        survey, groups if bounds else count_channels(network, layer, survey) or layer.size
    )
    if not (bounds and scaling.scale.all()) or (np.abs(scaling.intercept) > DEVIATIONS).any():
        return scaling
    # Near 0, kernels can take off the mean themselves, so bytes stay bytes.
    offset = scaling.intercept.astype(np.float32)
    same = Scaling.identity(layer.size, *bounds)
    return replace(same, scale=scaling.scale, offset=offset).tightened()


def _of_input(network: Network, layer: Layer, survey: Survey) -> Scaling:
    groups = count_channels(network, layer, survey)
    same = Scaling.identity(layer.size, *layer.span)
    if layer.range and same.peak <= FAR_ABOVE_ONE:
        contrast, means = _where_varying(survey, groups or layer.size)
        is_clear = (contrast >= LEAST_CONTRAST * max(1, same.peak)).all()
        is_centred = len(layer.shape) > 2 or (np.abs(means) <= OFF_CENTRE * contrast).all()
        if len(survey.rows) < FEW_SAMPLES or (is_clear and is_centred):
            return same
    return _of_picture(network, layer, survey, groups) if groups else _standard(survey, layer.size)


def _of_output(network: Network, layer: Layer, survey: Survey, *, may_stay: bool) -> Scaling:
    """Probabilities stay as they are. So do other targets that suit, if they `may_stay`."""
    if layer.loss.name or survey.is_binary:
        return Scaling.identity(layer.size)
    groups, (least, most) = count_channels(network, layer, survey), TARGET_CONTRAST
    contrast, means = _where_varying(survey, groups or layer.size)[0], survey.sample.mean(axis=0)
    suits = (np.abs(means) <= 1).all() and ((least <= contrast) & (contrast <= most)).all()
    is_unproven = len(survey.rows) < FEW_SAMPLES and np.abs(survey.sample).max() <= 2 * most
    if may_stay and (suits or is_unproven):
        return Scaling.identity(layer.size)
    own = _of_picture(network, layer, survey, groups) if groups else _standard(survey, layer.size)
    # A constant must be predicted too, so its size stands in for its spread.
    sizes = np.where(np.abs(own.origin) > TINY, np.abs(own.origin), 1)
    return replace(own, scale=np.where(own.scale > 0, own.scale, 1 / sizes).astype(np.float32))


def _of_picture(network: Network, layer: Layer, survey: Survey, groups: int) -> Scaling:
    """Each channel is left alone or stretched to [0, 1], unless some must be standardised."""
    is_signal = len(layer.shape) == 2 and is_scanned(network, layer) and not survey.is_bytes
    if is_signal and (survey.lit(groups) > SPARSE).any():
        return _standard(survey, groups)
    if (is_kept := _is_kept(survey, groups)).all():
        return Scaling.identity(layer.size)
    low, high = survey.extent(groups)
    low, high = np.where(is_kept, 0, low), np.where(is_kept, 1, high)
    if (is_kept | (survey.contrast(groups) >= FULL_CONTRAST * (high - low))).all():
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


def _where_varying(survey: Survey, groups: int) -> tuple[Reals, Reals]:
    """The contrast and the mean of each group that is not constant."""
    values = survey.sample.reshape(len(survey.sample), groups, -1)
    varies = np.ptp(values, axis=(0, 2)) > 0
    return survey.contrast(groups)[varies], values.mean(axis=(0, 2))[varies]


def _varies(spread: Reals, origin: Reals) -> NDArray[np.bool_]:
    return np.asarray(spread > np.maximum(JITTER * np.abs(origin), TINY))


def _standard(survey: Survey, groups: int) -> Scaling:
    return _affine(survey.x.shape[1], *survey.moments(groups), *survey.extent(groups), DEVIATIONS)


def _affine(
    size: int, origin: Reals, spread: Reals, low: Reals, high: Reals, peak: float
) -> Scaling:
    """(x − origin) / spread in each group. A constant teaches nothing, so it gets a scale of 0."""
    scale = 1 / np.where(_varies(spread, origin), spread, np.inf)
    origin, scale, low, high = np.repeat([origin, scale, low, high], size // len(origin), axis=1)
    return Scaling(origin, scale.astype(np.float32), np.zeros(size, np.float32), low, high, peak)


def _surveys(
    network: Network, layers: tuple[Layer, ...], values: NDArray[Any], rows: NDArray[np.int64]
) -> list[tuple[Layer, Survey]]:
    return [(layer, Survey(values[:, network.columns[layer.name]], rows)) for layer in layers]


def _joined(parts: list[Scaling]) -> Scaling:
    return replace(Scaling.joined(parts), is_measured=True)
