"""`diffpc eval` and `diffpc predict`"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError
from diffpc_compiler.support.files import write_atomically


def evaluate(
    file: options.ModelFile,
    data: options.Data,
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on the test part of the data, or on all of it if it is not divided."""
    from diffpc_compiler import api
    from diffpc_compiler.cli.datasets import test_part
    from diffpc_compiler.cli.summaries import Tested, summarize_test
    from diffpc_compiler.data import load_for

    with api.load(file, target, set=overrides or (), passes=passes) as model:
        samples = test_part(load_for(model, data, label=label, only_test=True))
        score = Tested.on(model, samples)
    print(json.dumps(summarize_test(model, score)) if as_json else score)


def predict(
    file: options.ModelFile,
    data: options.Data,
    output: Annotated[
        Path | None, options.output("A new .csv or .npy file. Default: print CSV.")
    ] = None,
    per_sequence: Annotated[
        bool, Option("--per-sequence", help="A row for each sequence, and not for each frame.")
    ] = False,
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Give a model's outputs, and the class of the largest, for the test part or all the data."""
    import numpy as np

    from diffpc_compiler import api
    from diffpc_compiler.cli.datasets import test_part
    from diffpc_compiler.data import load_inputs_for
    from diffpc_compiler.runtime.scores import classes_of

    if output and output.suffix.lower() not in ((".json",) if as_json else (".csv", ".npy")):
        raise DataError(f"{output} must end in .csv or .npy, or with --json in .json")
    if output and output.exists():
        raise DataError(f"{output} exists; remove it, or choose another name")
    with api.load(file, target, set=overrides or (), passes=passes) as model:
        dataset = load_inputs_for(model, data, label=label, only_test=True)
        samples = test_part(dataset)
        found = model.predict(samples.x, sequence=samples.sequence, per_sequence=per_sequence)
    parts = found if isinstance(found, dict) else {"output": found}
    parts = {name: own.reshape(len(own), -1) for name, own in parts.items()}
    outputs = np.hstack(list(parts.values()))
    if output and output.suffix.lower() == ".npy":
        np.save(buffer := io.BytesIO(), outputs)
        write_atomically(output, buffer.getvalue())
        return
    names = dict(enumerate(model.classes or ()))
    classes = [names.get(index, index) for index in classes_of(outputs).tolist()]
    labels: dict[str, Sequence[object]] = {}
    files = (dataset.files or {}).get("test" if dataset.test else "train")
    if files and not per_sequence:
        labels["files" if as_json else "file"] = list(map(str, files))
    if model.is_classifier and len(parts) == 1:
        labels["classes" if as_json else "class"] = classes
    if as_json:
        rows = {name: own.tolist() for name, own in parts.items()}
        text = json.dumps(labels | {"outputs": rows if len(rows) > 1 else rows["output"]}) + "\n"
    else:
        heads = [f"{name}_{k}" for name, own in parts.items() for k in range(own.shape[1])]
        text = _as_csv(labels, heads, outputs.tolist())
    if output:
        write_atomically(output, text.encode())
    else:
        print(text, end="")


def _as_csv(
    labels: Mapping[str, Sequence[object]], heads: list[str], outputs: list[list[float]]
) -> str:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow([*labels, *heads])
    for row, *names in zip(outputs, *labels.values(), strict=True):
        table.writerow([*map(_as_cell, names), *row])
    return text.getvalue()


def _as_cell(name: object) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = str(name)
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text[:1] in tuple("=+-@\t\r") and not is_number else text


COMMANDS = {"eval": evaluate, "predict": predict}
