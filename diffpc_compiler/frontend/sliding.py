"""Convolution and pooling of a `Signal`, by PyTorch's rules."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypeAlias

from diffpc_compiler.frontend.limits import MAX_WINDOW
from diffpc_compiler.frontend.signals import (
    Signal,
    Site,
    check_unweighted,
    needs_own_layer,
    weighted,
)
from diffpc_compiler.network import Connection, Conv, Identity, Pool, Window

Sizes: TypeAlias = int | tuple[int, ...]
"""One size for all axes, or one for each."""


def conv(
    site: Site,
    source: Signal,
    *,
    filters: int,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes | None,
    groups: int,
    bias: bool,
) -> Signal:
    """A convolution, which distributes over channels as `dense` does. No `padding` is `same`."""
    check_unweighted(source, "conv")
    window = _window(site, "conv", source, kernel, stride, padding)
    if window.channels % groups or filters % groups:
        raise site.error(
            f"groups={groups} must divide both the channels and the filters, "
            f"but {source.described} and there are {filters} filters"
        )
    if groups > 1 and any(c.operator.outputs < source.size for c in source.connections):
        raise needs_own_layer(source.node, "a conv with groups cannot take a concat")
    connections = (
        replace(c, operator=Conv(own, filters, groups), first_input=channel)
        for c, channel, own in _parts(source, window)
    )
    return weighted(site, (filters, *window.grid), connections, bias=bias)


def pool(
    kind: Literal["max", "avg"],
    site: Site,
    source: Signal,
    *,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
) -> Signal:
    """A pool. It mixes no channels, so it distributes over a concat, and `avg` over a sum."""
    name = f"{kind}pool"
    check_unweighted(source, name)
    if any(c.pool for c in source.connections):
        raise needs_own_layer(source.node, f"{name} cannot take another pool")
    if kind == "max" and sum(c.operator.outputs for c in source.connections) > source.size:
        raise needs_own_layer(source.node, "maxpool cannot take a sum")
    window = _window(site, name, source, kernel, stride or kernel, padding)
    if any(2 * pad > size for pad, size in zip(window.padding, window.kernel, strict=True)):
        raise site.error(
            f"{name}'s padding can be at most half its kernel, "
            f"but they are {list(window.padding)} and {list(window.kernel)}"
        )
    connections = tuple(
        replace(
            c,
            pool=Pool(kind, own),
            operator=Identity(own.channels * own.positions),
            offset=channel * own.positions,
        )
        for c, channel, own in _parts(source, window)
    )
    return Signal(site.node, (window.channels, *window.grid), connections)


def _parts(source: Signal, window: Window) -> Iterator[tuple[Connection, int, Window]]:
    """Each connection, with its first channel and the window over its own channels."""
    for c in source.connections:
        shape = (c.operator.outputs // window.pixels, *window.shape[1:])
        yield c, c.offset // window.pixels, replace(window, shape=shape)


def _window(
    site: Site, name: str, source: Signal, kernel: Sizes, stride: Sizes, padding: Sizes | None
) -> Window:
    axes = source.shape[1:]
    if len(axes) not in (1, 2):
        raise site.error(
            f"{name} needs [channels, length] or [channels, height, width], but {source.described}"
        )

    def per_axis(parameter: str, sizes: Sizes) -> tuple[int, ...]:
        if isinstance(sizes, int):
            return (sizes,) * len(axes)
        if len(sizes) != len(axes):
            raise site.error(
                f"{parameter}={list(sizes)} is {len(sizes)}-D, but {source.described}, "
                f"which is {len(axes)}-D after its channels",
                f"a grey image has the shape {[1, *source.shape]}" if len(axes) == 1 else "",
            )
        return sizes

    kernel, stride = per_axis("kernel", kernel), per_axis("stride", stride)
    if padding is None:
        if max(stride) > 1 or any(size % 2 == 0 for size in kernel):
            message = "padding=same needs a stride of 1 and a kernel of odd sizes"
            raise site.error(message, "give the padding as a number")
        padding = tuple(size // 2 for size in kernel)
    window = Window(source.shape, kernel, stride, per_axis("padding", padding))

    padded = [size + 2 * pad for size, pad in zip(axes, window.padding, strict=True)]
    if min(window.grid) < 1:
        raise site.error(
            f"a kernel of {list(kernel)} does not fit in {padded}: {source.described}",
            "use a smaller kernel or more padding; shapes are channels first",
        )
    cells = window.channels * max(window.taps * window.positions, math.prod(padded))
    if cells > MAX_WINDOW:
        raise site.error(f"{name} looks at {cells:,} values, and the limit is {MAX_WINDOW:,}")
    return window
