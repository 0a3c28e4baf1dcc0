"""Models to and from other tools: ONNX, NIR and PyTorch's state dicts. See docs/interop.md."""

from enum import Enum
from pathlib import Path

from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.network import Network

NIR_STEPS, NIR_SAMPLES = 500, 200


class Reader(str, Enum):
    """Who a NIR graph is written for. snnTorch makes an `IF` leak, and skips a `SumPool2d`."""

    standard = "standard"
    snntorch = "snntorch"


def check_new(*paths: Path) -> None:
    """Refuse a path that exists. Even our own earlier output is the user's to edit."""
    for path in paths:
        if path.exists() or path.is_symlink():
            raise DataError(f"{path} exists; remove it, or choose another name with -o")


def check_no_latents(network: Network, format: str) -> None:
    for layer in (layer for layer in network.layers if layer.is_latent):
        cause = (
            f"a latent is found by relaxation, and {format} holds only a forward pass. Declare it "
            "as an input in a second network, and give that one these weights"
        )
        raise refusal(network, layer.name, format, cause)


def refusal(network: Network, layer: str, format: str, cause: str) -> CompileError:
    return CompileError(f"{network.at(layer)}cannot export layer '{layer}' to {format}: {cause}")
