"""`diffpc import` and `diffpc export`"""

import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import format_network
from diffpc_compiler.interop import NIR_SAMPLES, NIR_STEPS, Reader, check_new
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.support.files import write_atomically

if TYPE_CHECKING:
    from diffpc_compiler.data import Dataset
    from diffpc_compiler.interop.onnx_import import Imported

CHECKED = 1000
"""The most samples on which an import's classes are compared with the file's."""
IMPORT_AGREEMENT, NIR_AGREEMENT = 0.99, 0.97
"""Below this share of classes that agree with the original, a command suggests a remedy."""

Data = Annotated[str | None, Option(help="Typical inputs, to calibrate on and to measure with.")]


class Format(str, Enum):
    onnx = "onnx"
    nir = "nir"


def import_(
    file: Annotated[Path, Argument(metavar="MODEL.onnx", help="The network to import.")],
    output: Annotated[
        Path | None, options.output("The new .dpc file. Its weights go beside it.")
    ] = None,
    data: Data = None,
    input_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The input's range. Default: that of --data, or 0 to 1."),
    ] = None,
    classifier: Annotated[
        bool | None,
        Option(
            "--classifier/--keep-outputs",
            help="Rescale bare logits for training. Default: if the outputs look like logits.",
        ),
    ] = None,
    label: options.Label = None,
    overrides: options.Set = None,
) -> None:
    """Write an ONNX model as a .dpc file and its weights."""
    import numpy as np

    from diffpc_compiler.backend.targets import find_target
    from diffpc_compiler.interop.onnx_import import import_onnx
    from diffpc_compiler.interop.probes import affordable, probes
    from diffpc_compiler.model import Model

    if input_range and not -math.inf < input_range[0] < input_range[1] < math.inf:
        raise DataError(f"--input-range takes a low and then a higher number, not {input_range}")
    text = output or file.parent / f"{file.stem}.dpc"
    if text.suffix != ".dpc":
        raise DataError(f"-o names the network's file, so it must end in .dpc, unlike {text}")
    check_new(text, weights := text.with_suffix(".safetensors"))
    dataset, x = _typical_inputs(file, data, label) if data else (None, None)
    samples = dataset and (dataset.train or dataset.test)
    y = samples.y if samples else None
    if classifier is None and y is not None and y.ndim > 1 and not np.isin(y, (0, 1)).all():
        classifier = False  # the targets are a regression's
    imported = import_onnx(
        file, x=x, input_range=input_range, classifier=classifier, set=overrides or ()
    )
    model, network = imported.model, imported.model.network
    notes = list(_changes(imported, is_guessed=classifier is None, has_range=bool(input_range)))
    spiking = Model(
        model.setup, find_target("reference"), model.seed
    )  # what cannot run is not written
    has_classes = any(layer.classes > 1 for layer in network.outputs)
    if dataset and (tested := dataset.test or dataset.train) and has_classes:
        rows = imported.original.channels_first(tested.x)
        rows = probes(network, rows, affordable(network, CHECKED), held_out=True)
        same, bits = imported.original.agreement(spiking, rows), min(network.weight_bits().values())
        remedy = ". Import it with more quantize.weights, or a layer's bits, for more"
        notes.append(
            f"at {bits} bits it agrees with {file.name} on {same:.1%} of {len(rows):,} samples"
            + remedy * (same < IMPORT_AGREEMENT)
        )
    model.save(weights)
    write_atomically(text, format_network(network, defaults=False).encode())
    command = shlex.join(["diffpc", "train", str(text), "--weights", str(weights)])
    print(f"wrote {text} and {weights}", *notes, sep="\n  ")
    options.tell(f"Try: {command} --data {shlex.quote(data or 'DATA')}")


def _typical_inputs(file: Path, data: str, label: str | None) -> tuple["Dataset", object]:
    """The data for an ONNX file, and its samples as `import_onnx` takes them."""
    from diffpc_compiler.data import load
    from diffpc_compiler.data.by_layer import read_by_layer
    from diffpc_compiler.interop.onnx_import import ends_of

    ends = ends_of(file)
    inputs = Architecture(ends.inputs, ())
    named = read_by_layer(inputs, data, only_test=False) if len(ends.layers) > 2 else None
    if not named and len(ends.inputs) > 1:
        names = ", ".join(layer.name for layer in ends.inputs)
        raise DataError(f"{file} has several inputs, so {data} needs arrays called {names}")
    dataset = named or load(data, label=label, shape=ends.input.shape)
    samples = dataset.train or dataset.test
    assert samples
    if len(ends.inputs) == 1:
        return dataset, samples.x
    return dataset, {name: samples.x[:, at] for name, at in inputs.columns.items()}


def _changes(imported: "Imported", *, is_guessed: bool, has_range: bool) -> Iterator[str]:
    """How the model differs from the file, in what it takes, holds and gives."""
    model, original = imported.model, imported.original
    network, reading = model.network, original.reading

    def called(layer: Layer) -> str:
        is_alone = len(network.inputs if layer.is_fed else network.outputs) == 1
        return f"its {layer.role}" if is_alone else f"its {layer.role} '{layer.name}'"

    ends = (*network.inputs, *network.outputs)
    for layer, unit in zip(network.inputs, original.units, strict=True):
        if unit != 1:
            yield f"{called(layer)} takes uint8 as the file does, or 0 to 1 in floats for 0 to 255"
        elif not has_range and layer.span != (0, 1):
            yield f"{called(layer)} is declared in {list(layer.span)}; --input-range changes that"
    views = [source.view for source in reading.sources] + [r.view for r in reading.results]
    names = [*original.file.input_names, *original.file.outputs]
    for layer, view, name in zip(ends, views, names, strict=True):
        if len(ends) > 2 and name != layer.name:
            yield f"{called(layer)} is the file's {name!r}"
        if not view.is_ordered:
            shapes = f"{list(view.term.shape)}, not {list(view.shape)}"
            yield f"{called(layer)} has channels first: {shapes}"
    if model.classes:
        yield f"its classes have the file's {len(model.classes):,} labels as their names"
    if imported.split:
        yield f"outlying weights have a term of their own in {', '.join(imported.split)}"
    for layer, result in zip(network.outputs, reading.results, strict=True):
        if loss := layer.loss.name:
            yield f"{called(layer)} has {loss} for the last {result.last}, so gives probabilities"
    if imported.scale:
        yield f"its logits are scaled by {imported.scale:.3g}, to suit targets of 0 and 1"
        yield from ["if it is no classifier, import it with --keep-outputs"] * is_guessed


def export(
    file: options.ModelFile,
    format: Annotated[Format, Option(help="onnx: the float network. nir: a spiking one.")],
    output: Annotated[
        Path | None, options.output("A new file. Default: MODEL.onnx or MODEL.nir.")
    ] = None,
    quantized: Annotated[
        bool, Option("--quantized", help="Take the weights as spikes see them, not the float ones.")
    ] = False,
    data: Data = None,
    steps: Annotated[int, Option(min=1, help="For NIR: time steps for each sample.")] = NIR_STEPS,
    samples: Annotated[int, Option(min=1, help="For NIR: samples to measure it on.")] = NIR_SAMPLES,
    reader: Annotated[
        Reader, Option(help="For NIR: snnTorch misreads the standard neurons and pools.")
    ] = Reader.standard,
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Write a model for other tools to run."""
    from diffpc_compiler import api
    from diffpc_compiler.data import load_inputs_for
    from diffpc_compiler.interop.nir_export import export_nir
    from diffpc_compiler.interop.onnx_export import NEXT, PAST, export_onnx

    model = api.load(
        file, "reference" if quantized else "float", set=overrides or (), passes=passes
    )
    path = output or file.with_suffix(f".{format.value}")
    bits = " and ".join(f"{each}-bit" for each in sorted({*model.network.weight_bits().values()}))
    kind = bits if quantized else "float32"
    summary: dict[str, object] = {"file": str(path), "weights": kind}
    lines = [f"wrote {path}, from the {kind} weights"]
    if format is Format.onnx:
        export_onnx(model, path)
        lines += [
            f"for each frame, give {PAST.format(name)} the last {NEXT.format(name)}, or at first 0"
            for name in model.network.longest_delays
        ]
    else:
        dataset = load_inputs_for(model, data, label=label) if data else None
        parts = [part.x for part in (dataset.train, dataset.test) if part] if dataset else []
        x, test = (parts[0], parts[-1]) if parts else (None, None)
        found = export_nir(model, path, x=x, test=test, steps=steps, samples=samples, reader=reader)
        summary |= {"steps": steps, "agreement": asdict(found)}
        same = f"{found.classes:.1%} agree with float, and " * (model.network.output.size > 1)
        lines.append(
            f"over {steps} steps, on {found.samples:,} {'samples' if data else 'made-up inputs'}: "
            f"{same}outputs differ by {found.error:.1%}"
        )
        if loss := model.network.output.loss.name:
            lines.append(f"NIR has no {loss}, so its outputs are the logits")
        if not data:
            lines.append("add --data to balance and measure it on real ones")
        elif found.classes < NIR_AGREEMENT:
            lines.append("more --steps may bring it closer")
    print(json.dumps(summary) if as_json else "\n  ".join(lines))


COMMANDS = {"import": import_, "export": export}
