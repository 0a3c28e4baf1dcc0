"""A convolution's geometry, turned into the tables of offsets that its kernels follow.

Both directions are products of one form. An image is padded and laid out channels last. A row,
one pixel of the result, reads it at the row's offset plus each term's. Going backwards, the
pixels that are equal modulo the stride share their terms, and make one product.
"""

from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.native import padded
from diffpc_compiler.native.simd import HALF
from diffpc_compiler.runtime import OUTSIDE, Conv
from diffpc_numba.runtime.conv.kernels import TILE, lanes_for
from diffpc_numba.runtime.links import NOWHERE

Table = NDArray[Any]


class Product(NamedTuple):
    """sums[writes[r] + k] += Σ over t of image[reads[r] + terms[t]] · weight no. weights[t, k]"""

    reads: Table
    writes: Table
    terms: Table
    weights: Table


class Direction(NamedTuple):
    """A direction's products. `staging` is each sender's offset in an image of `image_size`."""

    staging: Table
    image_size: int
    products: list[Product]


def forward(conv: Conv, weights: Table) -> Direction:
    """The forward products. `weights` holds the index of each weight, in PyTorch's shape."""
    window = conv.window
    staging, size, steps = _image(window.shape, window.padding)
    corners = _offsets(
        [np.arange(n) * s for n, s in zip(window.grid, window.stride, strict=True)], steps
    )
    taps = _offsets([np.arange(k) for k in window.kernel], steps)
    filters, channels = conv.filters // conv.groups, window.channels // conv.groups
    terms = np.add.outer(np.arange(channels), taps).ravel()
    writes = np.arange(len(corners)) * conv.filters
    matrices = weights.reshape(conv.groups, filters, -1)
    products = [
        Product(corners + group * channels, writes + group * filters, terms, matrices[group].T)
        for group in range(conv.groups)
    ]
    return Direction(staging, size, products)


def backward(conv: Conv, weights: Table) -> Direction:
    window = conv.window
    axes = list(zip(window.shape[1:], window.kernel, window.stride, window.padding, strict=True))
    margins = [(kernel + pad) // stride + 1 for _, kernel, stride, pad in axes]
    staging, size, steps = _image((conv.filters, *window.grid), margins)
    _, _, pixel_steps = _image(window.shape, [0] * len(margins))
    filters, channels = conv.filters // conv.groups, window.channels // conv.groups
    products = []
    for phases in product(*(range(min(k, s)) for _, k, s, _ in axes)):
        pixels, positions, back = [], [], []
        for phase, (length, kernel, stride, pad), margin in zip(phases, axes, margins, strict=True):
            pixels.append(np.arange((phase - pad) % stride, length, stride))
            positions.append((pixels[-1] + pad) // stride + margin)
            back.append(-np.arange(len(range(phase, kernel, stride))))
        reads, writes = _offsets(positions, steps), _offsets(pixels, pixel_steps)
        terms = np.add.outer(np.arange(filters), _offsets(back, steps)).ravel()
        taps = (slice(p, None, s) for p, s in zip(phases, window.stride, strict=True))
        taken = cast(Any, weights)[(..., *taps)]
        matrices = taken.reshape(conv.groups, filters, channels, -1).swapaxes(2, 3)
        products += [
            Product(
                reads + g * filters, writes + g * channels, terms, matrices[g].reshape(-1, channels)
            )
            for g in range(conv.groups if len(reads) else 0)
        ]
    return Direction(staging, size, products)


def product_tables(products: list[Product], spare: int) -> dict[str, Table]:
    """The products cut into pieces of one vector of columns, with neighbouring terms in pairs.

    Rows are padded to whole tiles with some that write to `spare`.
    """
    reads, writes, terms, matrices, pieces = ([np.zeros(0, np.int64)] for _ in range(5))
    row = term = at = 0
    for each in products:
        rows, columns = padded(len(each.reads), TILE), each.weights.shape[1]
        lanes, shift = lanes_for(columns), each.terms.min()
        starts, pair = np.unique((each.terms - shift) // 2, return_inverse=True)
        paired = np.full((len(starts), padded(columns, lanes), 2), NOWHERE)
        paired[pair, :columns, (each.terms - shift) % 2] = each.weights
        reads.append(np.resize(each.reads, rows))
        writes.append(np.pad(each.writes, (0, rows - len(each.writes)), constant_values=spare))
        terms.append(2 * starts + shift)
        for column in reversed(range(0, columns, lanes)):
            pieces.append(np.array([row, rows, term, len(starts), at, column]))
            matrices.append(paired[:, column : column + lanes].ravel())
            at += matrices[-1].size
        row, term = row + rows, term + len(starts)
    named = {"reads": reads, "writes": writes, "terms": terms, "matrices": matrices}
    tables = {name: np.concatenate(parts).astype(np.int32) for name, parts in named.items()}
    return tables | {"pieces": np.concatenate(pieces)}


def event_tables(conv: Conv, weights: Table, *, transposed: bool) -> dict[str, Table]:
    """The tables for events: the weights that each sender adds, and to which sums."""
    window, groups = conv.window, conv.groups
    tap, position = np.nonzero(window.table != OUTSIDE)
    pixel = window.table[tap, position]
    blocks = weights.reshape(groups, conv.filters // groups, window.channels // groups, -1)
    blocks = blocks.transpose((0, 1, 3, 2) if transposed else (0, 2, 3, 1))
    senders, receivers = (position, pixel) if transposed else (pixel, position)
    count = window.positions if transposed else window.pixels
    _, per_group, taps, columns = blocks.shape
    width = padded(columns, HALF)
    tap_rows = np.pad(blocks, [(0, 0)] * 3 + [(0, width - columns)], constant_values=NOWHERE)
    order, channel = np.argsort(senders, kind="stable"), np.arange(groups * per_group).repeat(count)
    tables = {
        "pixel": np.tile(np.arange(count), groups * per_group),
        "tap_row": channel * taps * width,
        "column": channel // per_group * columns,
        "target_starts": np.searchsorted(senders[order], np.arange(count + 1)),
        "targets": np.stack([tap[order] * width, receivers[order] * groups * columns], axis=1),
        "tap_rows": tap_rows.reshape(-1, width),
    }
    return {name: np.ascontiguousarray(table, np.int32) for name, table in tables.items()}


def _image(shape: tuple[int, ...], margins: Any) -> tuple[Table, int, list[int]]:
    """Each neuron's offset in a padded, channels-last image; its size; and each axis's step."""
    channels, *lengths = shape
    full = [length + 2 * margin for length, margin in zip(lengths, margins, strict=True)]
    steps = [channels * int(np.prod(full[axis + 1 :])) for axis in range(len(full))]
    inside = _offsets([np.arange(n) + m for n, m in zip(lengths, margins, strict=True)], steps)
    return np.add.outer(np.arange(channels), inside).ravel(), steps[0] * full[0], steps


def _offsets(indices: list[Table], steps: list[int]) -> Table:
    """The offset of every combination of one index from each axis."""
    grids = np.meshgrid(*(i * step for i, step in zip(indices, steps, strict=True)), indexing="ij")
    return np.asarray(sum(grids)).ravel()
