"""A PyTorch state dict, saved with safetensors, as the weights of a network."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Network

Arrays = Mapping[str, NDArray[Any]]
Shapes = Mapping[str, tuple[int, ...]]

_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_PICKLES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


def read(path: str | Path) -> dict[str, NDArray[Any]]:
    """The tensors of a safetensors file, as floats. NumPy alone cannot read bfloat16."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    try:
        entries = deserialize(data)  # type: ignore[no-untyped-call, unused-ignore]
    except SafetensorError as error:
        if data.startswith(_PICKLES):
            raise DataError(
                f"{path} is a pickle or a zip archive, and is not opened. In PyTorch, write it "
                "with safetensors.torch.save_file(model.state_dict(), 'weights.safetensors')"
            ) from None
        raise DataError(
            f"{path} is cut short, damaged, or not a safetensors file: {error}"
        ) from None
    tensors = {}
    for name, entry in entries:
        if entry["dtype"] == "BF16":  # the top half of a float32
            values = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in _FLOATS:
            values = np.frombuffer(entry["data"], _FLOATS[entry["dtype"]])
        elif name.endswith("num_batches_tracked"):
            continue
        else:
            raise DataError(f"{path}: '{name}' is {entry['dtype']}; save it as float32")
        tensors[name] = values.reshape(entry["shape"])
    return tensors


def match(network: Network, tensors: Arrays) -> dict[str, NDArray[Any]]:
    """Every parameter of the network, by our name for it. No tensor is left over.

    Modules are paired by name if all can be, and otherwise by the shapes of their weights.
    Modules of one shape are taken in the order of the numbers in their names.
    """
    if norm := next((name for name in sorted(tensors) if name.endswith("running_var")), None):
        raise DataError(
            f"'{norm}' belongs to a batch norm. Export the model to ONNX and use `diffpc import`, "
            "which folds it into the weights"
        )
    wanted = network.parameter_shapes()
    ours, theirs = _modules(wanted), _modules({name: t.shape for name, t in tensors.items()})
    pairs = _by_name(ours, theirs)
    if len(pairs) < len(ours):
        pairs = _by_shape(ours, theirs, pairs)
    sources = {}
    for name in wanted:
        module, _, kind = name.rpartition(".")
        sources[name] = pairs[module] + kind
        if sources[name] not in tensors:
            raise DataError(f"there is no '{sources[name]}'; give '{module}' bias=false")
    if spare := sorted(tensors.keys() - sources.values()):
        raise DataError(f"the network has no place for {_listed(spare)}; check its layers")
    return {name: tensors[source] for name, source in sources.items()}


def _modules(shapes: Shapes) -> Shapes:
    """The shape of each weight, by what comes before `weight` in its name."""
    return {
        name.removesuffix("weight"): shape
        for name, shape in shapes.items()
        if name.rpartition(".")[2] == "weight"
    }


def _by_name(ours: Shapes, theirs: Shapes) -> dict[str, str]:
    """Modules paired by name, less any prefix that DataParallel or torch.compile puts on it."""
    pairs = {}
    for name in ours:
        found = [name] if name in theirs else [t for t in theirs if t.endswith(f".{name}")]
        if len(found) == 1:
            pairs[name.removesuffix(".")] = found[0]
    return pairs


def _by_shape(ours: Shapes, theirs: Shapes, named: Mapping[str, str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for shape in dict.fromkeys(ours.values()):
        layers = [name.removesuffix(".") for name in ours if ours[name] == shape]
        modules = sorted((name for name in theirs if theirs[name] == shape), key=_numbers)
        if len(modules) != len(layers):
            held = [f"{name}weight {list(theirs[name])}" for name in sorted(theirs, key=_numbers)]
            raise DataError(
                f"the network needs {len(layers)} of shape {list(shape)}, for "
                f"{_listed([f'{name}.weight' for name in layers])}, but there are {len(modules)} "
                f"among the weights ({_listed(held) or 'none'}). Give the layers PyTorch's sizes"
            )
        ordered = dict(zip(layers, modules, strict=True))
        if all(layer in named and named[layer] in modules for layer in layers):
            ordered = {layer: named[layer] for layer in layers}
        elif len({re.sub(r"\d+", "0", name) for name in modules}) > 1 or any(
            named.get(layer) in set(modules) - {module} for layer, module in ordered.items()
        ):
            raise DataError(
                f"{_listed([f'{name}weight' for name in modules])} all have shape {list(shape)}, "
                f"and their names do not say which is which of {_listed(layers)}. "
                "Name the network's layers as the file does"
            )
        pairs.update(ordered)
    return pairs


def _numbers(name: str) -> tuple[list[int], str]:
    return [int(digits[:18]) for digits in re.findall(r"[0-9]+", name)], name


def _listed(names: Iterable[str], most: int = 6) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))
