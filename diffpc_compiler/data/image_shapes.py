"""The size and channels that images are brought to, for a network's declared input."""

import math
from collections.abc import Callable

from diffpc_compiler.errors import DataError

Shape = tuple[int, ...]


def image_shape(declared: Shape, usual: Callable[[], Shape]) -> Shape:
    """Grey `(H, W)`, or colour `(3, H, W)` or `(H, W, 3)`.

    A flat input says only how many values there are, so the images' `usual` shape has a say.
    """
    shape = tuple(length for length in declared if length != 1)
    if len(shape) <= 1:
        return _unflattened(math.prod(declared), usual())
    if len(declared) == 3 and declared[0] == 3:
        return declared
    if len(shape) == 2 or (len(shape) == 3 and 3 in (shape[0], shape[2])):
        return shape
    raise DataError(
        f"images cannot be brought to the input's shape, {list(declared)}; "
        "declare [H, W] or [1, H, W] for grey, or [3, H, W] for colour"
    )


def _unflattened(size: int, usual: Shape) -> Shape:
    """The usual shape if it has `size` values; else a square; else one of the usual proportions."""
    if math.prod(usual) == size:
        return usual
    height, width = usual[-2:]
    common = math.gcd(height, width)
    for rows, columns in (1, 1), (height // common, width // common):
        for channels in (), (3,):
            scale = math.isqrt(size // math.prod((*channels, rows, columns)))
            if math.prod(shape := (*channels, scale * rows, scale * columns)) == size:
                return shape
    raise DataError(
        f"the input has {size} values, which make neither a square image nor one in proportion to "
        f"these of {width}×{height}; declare [H, W] for grey, or [3, H, W] for colour"
    )
