"""From `.dpc` text to a checked `Network`, and back. Nothing here imports numpy or networkx."""

from os import PathLike

from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend.elaborate import elaborate
from diffpc_compiler.frontend.format import format_network
from diffpc_compiler.frontend.overrides import Overrides
from diffpc_compiler.network import Network
from diffpc_dsl import parse, parse_file

__all__ = ["Overrides", "format_network", "parse_network", "read_network"]


def parse_network(text: str, *, filename: str = "<text>", overrides: Overrides = ()) -> Network:
    """Checks `text`, changed by overrides such as `["schedule.n=7"]` or `{"schedule.n": 7}`.

    Raises `diffpc_dsl.SourceError` with the mistakes in either.
    """
    return elaborate(parse(text, filename), overrides)


def read_network(path: str | PathLike[str], *, overrides: Overrides = ()) -> Network:
    """`parse_network` for a file. Raises `CompileError` if the file cannot be read."""
    if str(path).endswith(".safetensors"):
        raise CompileError(
            f"{path} is a model. Give its .dpc file; to train it further, add this one as --weights"
        )
    try:
        program = parse_file(path)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    return elaborate(program, overrides)
