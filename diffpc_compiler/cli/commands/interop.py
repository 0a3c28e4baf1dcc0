"""`diffpc import` and `diffpc export`"""

import json
import math
import shlex
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import format_network
from diffpc_compiler.interop import NIR_SAMPLES, NIR_STEPS, check_new
from diffpc_compiler.support.files import write_atomically

CHECKED = 1000
"""The number of samples on which an import is compared with the float network."""
IMPORT_AGREEMENT, NIR_AGREEMENT = 0.99, 0.97
"""Below this share of classes that agree with float, a command suggests a remedy."""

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
        tuple[float, float], Option(metavar="LOW HIGH", help="The range of the input's values.")
    ] = (0.0, 1.0),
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

    from diffpc_compiler import api
    from diffpc_compiler.data import load
    from diffpc_compiler.interop.onnx_import import import_onnx, input_shape
    from diffpc_compiler.interop.probes import probes
    from diffpc_compiler.runtime.scores import classes_of

    if not -math.inf < input_range[0] < input_range[1] < math.inf:
        raise DataError(f"--input-range takes a low and then a higher number, not {input_range}")
    text = output or file.parent / f"{file.stem}.dpc"
    if text.suffix != ".dpc":
        raise DataError(f"-o names the network's file, so it must end in .dpc, unlike {text}")
    check_new(text, weights := text.with_suffix(".safetensors"))
    dataset = load(data, label=label, shape=input_shape(file)) if data else None
    samples = dataset and (dataset.train or dataset.test)
    x, y = (samples.x, samples.y) if samples else (None, None)
    if classifier is None and y is not None and y.ndim > 1 and not np.isin(y, (0, 1)).all():
        classifier = False  # the targets are a regression's
    imported = import_onnx(file, x=x, input_range=input_range, classifier=classifier)
    model = api.compile(imported.model.network, "float", set=overrides or ())
    model.set_weights(imported.model.weights)
    network, bits = model.network, min(model.network.weight_bits().values())
    notes, loss = list[str](), network.output.loss.name
    if loss:
        notes.append(f"its last {imported.last} is the output's {loss}, which gives probabilities")
    if imported.scale:
        notes.append(f"its logits are scaled by {imported.scale:.3g}, to suit targets of 0 and 1")
        notes += ["if it is no classifier, import it with --keep-outputs"] * (classifier is None)

    spiking = api.compile(network, "reference")  # so that what cannot run is never written
    spiking.set_weights(model.weights)
    if x is not None and network.output.classes > 1:
        x = probes(network, x, CHECKED, seed=1)
        ours, theirs = (classes_of(m.predict(x).reshape(len(x), -1)) for m in (spiking, model))
        same = (ours == theirs).mean()
        remedy = (
            ". Raise quantize.weights, or a layer's bits, for more"
            if same < IMPORT_AGREEMENT
            else ""
        )
        notes.append(
            f"at {bits} bits it agrees with float on {same:.1%} of {len(x):,} samples{remedy}"
        )
    model.save(weights)
    write_atomically(text, format_network(network, defaults=False).encode())
    command = shlex.join(["diffpc", "train", str(text), "--weights", str(weights)])
    print(f"wrote {text} and {weights}", *notes, sep="\n  ")
    options.tell(f"Try: {command} --data {shlex.quote(data or 'DATA')}")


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
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Write a model for other tools to run."""
    from diffpc_compiler import api
    from diffpc_compiler.data import load_inputs_for
    from diffpc_compiler.interop.nir_export import export_nir
    from diffpc_compiler.interop.onnx_export import export_onnx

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
    else:
        dataset = load_inputs_for(model, data, label=label) if data else None
        parts = [part.x for part in (dataset.train, dataset.test) if part] if dataset else []
        x, test = (parts[0], parts[-1]) if parts else (None, None)
        found = export_nir(model, path, x=x, test=test, steps=steps, samples=samples)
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
