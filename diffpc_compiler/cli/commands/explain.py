"""`diffpc explain`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import CompileError


def explain(
    file: options.NetworkOrModel,
    target: options.Target = "numba",
    weights: options.Weights = None,
    data: Annotated[
        str | None, Option(help="Count spikes on this data's test part, or on all of it.")
    ] = None,
    samples: Annotated[int, Option(min=1, help="The most samples to count on.")] = 256,
    label: options.Label = None,
    profile: Annotated[
        Path | None, Option(help="For the loihi2 target: a file of chip limits.")
    ] = None,
    passes: options.Passes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Show a network's formats, registers and operations, and what the target makes of them."""

    from diffpc_compiler import api
    from diffpc_compiler.backend import FixedPointEngine, explanation
    from diffpc_compiler.cli.datasets import batch_for, test_part
    from diffpc_compiler.cli.tables import format_tables
    from diffpc_compiler.data import load_for
    from diffpc_compiler.learning.lanes import in_context
    from diffpc_compiler.runtime.batches import evenly_spaced

    chosen: dict[str, Any] = {"set": overrides or (), "passes": passes} | options.given(
        profile=profile
    )
    model = api.compile_or_load(file, target, seed=seed, weights=weights, **chosen)
    if not isinstance(model.engine, FixedPointEngine):
        raise CompileError(f"the target '{target}' has no registers to explain. Try --target numba")
    counted = None
    if data:
        whole = batch_for(model, test_part(load_for(model, data, label=label, only_test=True)))
        places = evenly_spaced(len(whole), samples)
        counted = in_context(explanation.interpreter(model.engine), whole, places)
    tables = explanation.explain(model.engine, counted)
    print(json.dumps({"target": model.target.name} | tables) if as_json else format_tables(tables))


COMMANDS = {"explain": explain}
