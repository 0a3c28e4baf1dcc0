"""Telling pictures, whose values share a scale, from tables, in which each has its own.

A table that is taken for a picture loses its small features, while a picture that is taken for a
table still learns. So only good evidence makes a picture.
"""

import math

from diffpc_compiler.data.conform import FEWEST_PIXELS
from diffpc_compiler.learning.survey import Survey
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.network.settings import Augment

SPARSE = 2 / 3
"""Data is sparse if at most this share of it is lit."""
FAINT, RARELY, LITTLE = 1 / 4, 0.1, 0.02
"""Pixels of so small a share of a picture's span are rarely lit, and little of all that is lit."""
LEAST_SIDE, NEIGHBOURLY = 7, 0.15
"""In a picture this wide, neighbours across and down correlate at least so well."""


def count_channels(network: Network, layer: Layer, survey: Survey) -> int:
    """How many channels a picture or a signal has, each with one scale. A table has none."""
    if is_scanned(network, layer):
        return layer.shape[0]
    count = layer.shape[0] if len(layer.shape) == 3 and layer.shape[0] <= layer.shape[2] else 1
    if layer.role == "input" and network.settings.augment != Augment():
        return count
    return count * all(_is_picture(layer, channel) for channel in survey.channels(count))


def is_scanned(network: Network, layer: Layer) -> bool:
    """Whether a window slides over it, and so must see one scale throughout a channel."""
    return any(c.is_sliding for c in network.readers(layer.name))


def _is_picture(layer: Layer, survey: Survey) -> bool:
    size = survey.x.shape[1]
    if size < FEWEST_PIXELS:
        return False
    if survey.is_bytes and len(layer.shape) > 1:
        return True
    (low, high), (floor, top) = survey.extent(size), survey.extent(1)
    lit, spans = survey.lit(size), high - low
    if any(_has_rows(survey, width) for width in _widths(layer, size)):
        # Its background may be faint noise, and a few pictures leave much of it faint.
        return bool(lit[spans < FAINT**2 * (top - floor)].sum() <= lit.sum() / 3)
    faint = lit[spans < FAINT * (top - floor)]
    is_alike = (faint <= RARELY).all() and faint.sum() <= LITTLE * lit.sum()
    return bool(is_alike and (len(layer.shape) > 1 or survey.is_bytes or survey.lit(1) <= SPARSE))


def _widths(layer: Layer, size: int) -> set[int]:
    """The lengths that a row may have: as declared, or a square's in grey or in colour."""
    widths = {math.prod(layer.shape[k:]) for k in range(1, len(layer.shape))}
    for channels in (1, 3):
        if (side := math.sqrt(size / channels)).is_integer():
            widths |= {int(side), int(side) * channels}
    return {width for width in widths if LEAST_SIDE <= width <= size // LEAST_SIDE}


def _has_rows(survey: Survey, width: int) -> bool:
    """A pixel is more like the one below it than like one half a row away. A series is not."""
    across, halfway, down = map(survey.correlation, (1, width // 2, width))
    return min(across, down, 2 * (down - halfway)) >= NEIGHBOURLY
