"""`diffpc report`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from diffpc_compiler.cli import options


def report(
    file: options.NetworkOrModel,
    data: Annotated[
        str | None, Option(help="Score and trace on this data's test part, or on all of it.")
    ] = None,
    output: Annotated[Path, options.output("The page.")] = Path("report.html"),
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
) -> None:
    """Write one HTML page on a model: its graph, formats, learning, spikes and cores."""
    from diffpc_compiler import api
    from diffpc_compiler.cli.datasets import batch_for, test_part
    from diffpc_compiler.data import load_for
    from diffpc_compiler.report.page import check_replaceable, write_report

    check_replaceable(output)
    with api.compile_or_load(file, target, set=overrides or (), passes=passes) as model:
        batch = None
        if data:
            dataset = load_for(model, data, label=label, only_test=True)
            model.classes = model.classes or dataset.classes
            batch = batch_for(model, test_part(dataset))
        write_report(output, model, batch, file.name)
    options.tell(f"wrote {output}")


COMMANDS = {"report": report}
