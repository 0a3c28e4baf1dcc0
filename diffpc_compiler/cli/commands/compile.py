"""`diffpc-compile`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import CompileError


def compile(
    file: options.NetworkOrModel,
    target: Annotated[str, Option(help="numba, loihi2, or a plug-in that emits code.")] = "numba",
    output: Annotated[
        Path | None, options.output("The folder to write. Default: build/NET_TARGET.")
    ] = None,
    weights: options.Weights = None,
    passes: options.Passes = None,
    print_after: Annotated[
        list[str] | None, Option(metavar="PASS", help="Print the IR after this pass, or `all`.")
    ] = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
) -> None:
    """Write a network as source code that runs by itself."""
    from diffpc_compiler import api
    from diffpc_compiler.ir import Graph, format_graph
    from diffpc_compiler.passes import Pass, lower
    from diffpc_compiler.support.plugins import unknown

    model = api.compile_or_load(
        file, target, seed=seed, set=overrides or (), passes=passes, weights=weights
    )
    shown = {name for names in print_after or () for name in names.split(",")}
    known = {"all", *(step.name for step in model.passes)}
    for name in sorted(shown - known):
        raise CompileError(unknown("pass in this pipeline called", name, known))

    def show(step: Pass, graph: Graph) -> None:
        if shown & {"all", step.name}:
            print(f"# after {step.name}\n{format_graph(graph)}")

    folder = output or Path("build") / f"{file.stem}_{model.target.name}"
    model.emit(folder)
    if shown:
        lower(model.network, model.graph.formats, model.passes, show)
    untrained = "" if weights or file.suffix == ".safetensors" else ", with untrained weights"
    options.tell(f"wrote {folder}{untrained}. Try: python {folder / 'run.py'}")


COMMANDS = {"compile": compile}
