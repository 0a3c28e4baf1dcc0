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
from diffpc_compiler.network import Connection, Conv, ConvTranspose, Identity, Pool, Window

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
    _check_groups(site, "conv", source, filters, groups)
    connections = (
        replace(c, operator=Conv(own, filters, groups), first_input=channel)
        for c, channel, own in _parts(source, window)
    )
    return weighted(site, (filters, *window.grid), connections, bias=bias)


def conv_transpose(
    site: Site,
    source: Signal,
    *,
    filters: int,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    bias: bool,
) -> Signal:
    """The transpose of the convolution that takes this term's shape to the source's."""
    name, grid = "conv_transpose", source.shape[1:]
    check_unweighted(source, name)
    kernel, stride, padding, output_padding = _per_axis(
        site,
        name,
        source,
        kernel=kernel,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
    )
    if any(extra >= step for extra, step in zip(output_padding, stride, strict=True)):
        raise site.error(
            f"output_padding must be less than the stride, "
            f"but they are {list(output_padding)} and {list(stride)}"
        )
    window = Window.making(filters, grid, kernel, stride, padding, output_padding)
    if min(window.shape) < 1:
        raise site.error(
            f"a padding of {list(padding)} leaves nothing of {_padded(window)}: {source.described}",
            "conv_transpose takes its padding off both ends of its result",
        )
    _check_size(site, name, window)
    _check_groups(site, name, source, filters, groups)
    connections = (
        replace(
            c,
            operator=ConvTranspose(window, c.operator.outputs // window.positions, groups),
            first_input=c.offset // window.positions,
        )
        for c in source.connections
    )
    return weighted(site, window.shape, connections, bias=bias)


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
    kernel, stride = _per_axis(site, name, source, kernel=kernel, stride=stride)
    if padding is None:
        if max(stride) > 1 or any(size % 2 == 0 for size in kernel):
            message = "padding=same needs a stride of 1 and a kernel of odd sizes"
            raise site.error(message, "give the padding as a number")
        padding = tuple(size // 2 for size in kernel)
    window = Window(source.shape, kernel, stride, *_per_axis(site, name, source, padding=padding))
    if min(window.grid) < 1:
        raise site.error(
            f"a kernel of {list(kernel)} does not fit in {_padded(window)}: {source.described}",
            "use a smaller kernel or more padding; shapes are channels first",
        )
    _check_size(site, name, window)
    return window


def _per_axis(site: Site, name: str, source: Signal, **given: Sizes) -> Iterator[tuple[int, ...]]:
    """Each parameter with a size for every axis of the source after its channels."""
    axes = len(source.shape) - 1
    if axes not in (1, 2):
        raise site.error(
            f"{name} needs [channels, length] or [channels, height, width], but {source.described}"
        )
    for parameter, sizes in given.items():
        if not isinstance(sizes, int) and len(sizes) != axes:
            raise site.error(
                f"{parameter}={list(sizes)} is {len(sizes)}-D, but {source.described}, "
                f"which is {axes}-D after its channels",
                f"a grey image has the shape {[1, *source.shape]}" if axes == 1 else "",
            )
        yield (sizes,) * axes if isinstance(sizes, int) else sizes


def _padded(window: Window) -> list[int]:
    return [size + 2 * pad for size, pad in zip(window.shape[1:], window.padding, strict=True)]


def _check_size(site: Site, name: str, window: Window) -> None:
    cells = window.channels * max(window.taps * window.positions, math.prod(_padded(window)))
    if cells > MAX_WINDOW:
        raise site.error(f"{name} looks at {cells:,} values, and the limit is {MAX_WINDOW:,}")


def _check_groups(site: Site, name: str, source: Signal, filters: int, groups: int) -> None:
    if source.shape[0] % groups or filters % groups:
        raise site.error(
            f"groups={groups} must divide both the channels and the filters, "
            f"but {source.described} and there are {filters} filters"
        )
    if groups > 1 and any(c.operator.outputs < source.size for c in source.connections):
        raise needs_own_layer(source.node, f"a {name} with groups cannot take a concat")
