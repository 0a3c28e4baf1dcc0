"""Layers as pictures: hiding part of one, and drawing several side by side."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from diffpc_compiler.data.conform import FEWEST_PIXELS, WHITE
from diffpc_compiler.data.image_shapes import Shape, image_shape
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Layer

Side: TypeAlias = Literal["top", "bottom", "left", "right"]
HIDDEN = 70, 110, 170
"""The colour of a pixel that is not given."""
LEAST_SIDE = 56
"""Small pictures are enlarged to about this."""
SHADES = " .:-=+*#%@"


def picture_shape(layer: Layer) -> Shape | None:
    """`(H, W)`, `(3, H, W)` or `(H, W, 3)`, if the layer can be seen as one."""
    with suppress(DataError):
        if layer.size >= FEWEST_PIXELS and not layer.loss.is_relative:
            return image_shape(layer.shape, lambda: (1, 1))
    return None


def without_half(layer: Layer, side: Side) -> NDArray[np.bool_]:
    """A mask of all but that half. What is no picture has its first half at the top or left."""
    shape = picture_shape(layer) or (layer.size,)
    across = 1 if len(shape) == 3 and shape[0] != 3 else len(shape) - 1
    axis = across if side in ("left", "right") else max(0, across - 1)
    is_first = np.indices(shape)[axis] < shape[axis] / 2
    return np.asarray(is_first == (side in ("bottom", "right"))).reshape(layer.shape)


def as_png(layer: Layer, rows: Sequence[NDArray[Any]], span: tuple[float, float]) -> bytes:
    """One line of pictures for each array of samples. NaN is a pixel that was not given."""
    cells = np.stack([_shares(layer, row, span) for row in rows])
    colours = np.where(np.isnan(cells), HIDDEN, np.rint(WHITE * cells)).astype(np.uint8)
    zoom = max(1, LEAST_SIDE // max(cells.shape[2:4]))
    colours = colours.repeat(zoom, axis=2).repeat(zoom, axis=3)
    framed = np.pad(colours, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=WHITE)
    sheet = np.vstack([np.hstack(list(line)) for line in framed])
    Image.fromarray(sheet).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def as_text(layer: Layer, samples: NDArray[Any], span: tuple[float, float]) -> str:
    """The pictures side by side, in characters, which are twice as tall as they are wide."""
    grey = _shares(layer, samples, span).mean(axis=3)[:, ::2]
    shades = np.rint(np.nan_to_num(grey * (len(SHADES) - 1), nan=len(SHADES))).astype(int)
    marks = np.array([*SHADES, "?"])[shades]
    return "\n".join(" | ".join(map("".join, line)) for line in marks.swapaxes(0, 1))


def _shares(layer: Layer, samples: NDArray[Any], span: tuple[float, float]) -> NDArray[Any]:
    """`[N, H, W, 3]`, from 0 to 1."""
    shape, (low, high) = picture_shape(layer), span
    assert shape
    pixels = np.clip((samples.reshape(-1, *shape) - low) / (high - low or 1), 0, 1)
    if len(shape) == 2:
        return np.asarray(np.repeat(pixels[..., None], 3, axis=3))
    return np.asarray(np.moveaxis(pixels, 1, 3) if shape[0] == 3 else pixels)
