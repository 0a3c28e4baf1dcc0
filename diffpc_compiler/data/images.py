"""PNG and JPEG images, in a folder for each class."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from diffpc_compiler.data.image_shapes import Shape, image_shape
from diffpc_compiler.data.labels import UNLABELLED, class_names, composed
from diffpc_compiler.data.names import by_part, division_of, is_division, listing
from diffpc_compiler.data.reading import reading, wanted
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.data.storage import allocate
from diffpc_compiler.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

_CLASS_AND_FRAME = re.compile(r"(.+)__\d+")
_SURVEYED = 32


def is_image(path: Path) -> bool:
    return path.name.lower().endswith((".png", ".jpg", ".jpeg"))


def list_images(folder: str | Path) -> list[Path]:
    """The images in a folder and then those in its subfolders, each in natural order."""
    return [path for images in _folders_of_images(Path(folder)) for path in images]


def class_in_name(image: Path) -> str | None:
    """The class of a stream's loose frame, as `obj1` is of `obj1__0.png`."""
    return match[1] if (match := _CLASS_AND_FRAME.fullmatch(image.stem)) else None


def read_image(path: str | Path, shape: Shape | None = None) -> Array:
    """Grey `[H, W]` or colour `[3, H, W]`; uint8, or float32 in [0, 1] for 16-bit grey.

    It is the picture that a viewer shows: turned upright, and over white where it is transparent.
    It is stretched and recoloured to `shape`, if given: one of those two, or `[H, W, 3]`.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    with reading(path):
        try:
            with Image.open(path, formats=("PNG", "JPEG")) as image:
                if "exif" in image.info:
                    ImageOps.exif_transpose(image, in_place=True)
                return _pixels(image, shape)
        except UnidentifiedImageError as error:
            raise DataError("this is not a PNG or JPEG image; convert or remove it") from error
        except Image.DecompressionBombError as error:
            raise DataError(f"the image is too large; shrink or remove it. {error}") from error


def read_images(
    folder: Path, only_test: bool, for_stream: bool, declared: Shape | None
) -> Dataset | None:
    """The images under `folder`, or None if it has none. For a stream, `x` holds their paths."""
    divisions = [sub for sub in listing(folder)[1] if is_division(sub.name)]
    roots = by_part(divisions, lambda sub: division_of(sub.name)) or {"train": [folder]}
    found = {part: s for part, (root, *_) in roots.items() if (s := _sequences(root, for_stream))}
    if not found:
        return None
    classes = class_names(name for each in found.values() for name, _ in each if name)

    # The parts are read as one, so that a colour image in either makes both colour.
    chosen = wanted(found, only_test)
    files = {part: [p for _, paths in each for p in paths] for part, each in chosen.items()}
    paths = [path for each in files.values() for path in each]
    x = np.array(paths, object) if for_stream else stack_images(paths, declared)
    parts: dict[Part, Samples] = {}
    sequences: dict[Part, list[Array]] = {}
    for part, each in chosen.items():
        numbers = np.arange(len(each)).repeat([len(images) for _, images in each])
        labels = [classes.index(composed(name)) if name else UNLABELLED for name, _ in each]
        y = np.array(labels, np.int64)[numbers] if any(name for name, _ in each) else None
        parts[part], sequences[part] = Samples(x[: len(numbers)], y), [numbers]
        x = x[len(numbers) :]
    train, test = parts.get("train"), parts.get("test")
    return Dataset(train, test, classes or None, files=files, sequences=sequences)


def _sequences(folder: Path, for_stream: bool) -> Sequence[tuple[str | None, list[Path]]]:
    """The class and images of each folder or, if there is none, of each series of loose images."""
    files, subfolders = listing(folder)
    filed = [(sub.name, images) for sub in subfolders for images in _folders_of_images(sub)]
    loose: dict[str | None, list[Path]] = {}
    for image in filter(is_image, files):
        loose.setdefault(class_in_name(image) if for_stream else None, []).append(image)
    if filed and not for_stream and len(loose.get(None, ())) > sum(len(p) for _, p in filed):
        raise DataError(
            f"most images, such as {loose[None][0]}, lie outside the folders of the classes "
            f"({', '.join(dict(filed))}); move them in, or move those folders away"
        )
    return filed or list(loose.items())


def _folders_of_images(folder: Path) -> Iterator[list[Path]]:
    with reading(folder):
        files, subfolders = listing(folder)
    if images := list(filter(is_image, files)):
        yield images
    for sub in subfolders:
        yield from _folders_of_images(sub)


def _pixels(image: Image, shape: Shape | None) -> Array:
    from PIL import Image

    is_deep = image.mode.startswith("I")
    is_grey = is_deep or image.mode in ("1", "L", "LA")
    if image.mode == "P":
        palette = image.getpalette() or []
        is_grey = palette[0::3] == palette[1::3] == palette[2::3]
    shape = shape or (*(() if is_grey else (3,)), image.height, image.width)
    is_channels_last = len(shape) == 3 and shape[0] != 3
    height, width = shape[:2] if is_channels_last else shape[-2:]

    if is_deep:
        image = Image.fromarray(np.asarray(image, np.float32) / np.float32(65535))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "F" if is_deep else "L" if len(shape) == 2 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    if len(shape) == 2:
        return pixels
    pixels = np.dstack([pixels] * 3) if is_deep else pixels
    return pixels if is_channels_last else pixels.transpose(2, 0, 1)


def shape_for(paths: Sequence[Path], declared: Shape) -> Shape:
    """The shape to read these images in, for an input declared so."""
    return image_shape(declared, lambda: _usual_shape(paths))


def _usual_shape(paths: Sequence[Path]) -> Shape:
    """The commonest size among some evenly spaced images, with the commonest channels at it."""
    shapes: list[Shape] = []
    for path in paths[:: math.ceil(len(paths) / _SURVEYED)]:
        with suppress(DataError):  # it is reported in its turn, and a stream goes on without it
            shapes.append(read_image(path).shape)
    shapes = shapes or [read_image(paths[0]).shape]
    size = statistics.mode(shape[-2:] for shape in shapes)
    return statistics.mode(shape for shape in shapes if shape[-2:] == size)


def stack_images(paths: Sequence[Path], declared: Shape | None) -> Array:
    """The images as one array, which is float if any of them is.

    With no `declared` input, they take their usual size, and colour if any has it.
    """
    shape = shape_for(paths, declared) if declared else _usual_shape(paths)
    x = allocate((len(paths), *shape), np.uint8)
    for row, path in enumerate(paths):
        image = read_image(path, shape if declared else None)
        if not declared and image.shape[-2:] != shape[-2:]:
            image = read_image(path, (*image.shape[:-2], *shape[-2:]))
        if image.shape != x.shape[1:] or image.dtype != x.dtype:
            x = _widened(x, row, image)
        _store(x[row], image)
    return x


def _widened(x: Array, filled: int, image: Array) -> Array:
    shape = (len(x), *np.broadcast_shapes(x.shape[1:], image.shape))
    dtype = np.promote_types(x.dtype, image.dtype)
    if (shape, dtype) == (x.shape, x.dtype):
        return x
    wider = allocate(shape, dtype)
    for row in range(filled):
        _store(wider[row], x[row])
    return wider


def _store(slot: Array, image: Array) -> None:
    slot[...] = image if image.dtype == slot.dtype else image / np.float32(255)
