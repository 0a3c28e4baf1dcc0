"""Reading a command's network, before the slow imports, so that a mistake is reported at once."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from diffpc_compiler.frontend import read_network
from diffpc_compiler.frontend.overrides import split_overrides
from diffpc_compiler.network import Network

if TYPE_CHECKING:
    from diffpc_compiler.passes import Pipeline


def network_and_passes(
    file: Path, overrides: list[str] | None, passes: list[str] | None
) -> tuple[Network, Pipeline | None]:
    """Each with its share of the overrides. The default pipeline is None, and needs no import."""
    pipeline, own = None, overrides or []
    if passes or split_overrides(own)[1]:
        from diffpc_compiler.passes import configure

        pipeline, own = configure(passes, own)
    return read_network(file, overrides=own), pipeline
