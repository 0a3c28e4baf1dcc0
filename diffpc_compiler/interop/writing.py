"""A `Term` as the layers of a `.dpc` file, and their parameters."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop.terms import Term, Unsupported, resolved
from diffpc_compiler.network import Linear

OUTPUT = "y"


def write_layers(
    output: Term, loss: str, input_range: tuple[float, float]
) -> tuple[str, dict[str, Array]]:
    """The text and the parameters. Layers get our names, so no foreign name reaches the text."""
    output = resolved(output)
    source, *hidden = _layers(output)
    if any(term.op == "input" for term in hidden):
        raise Unsupported("the input is read in two different shapes")
    writer = _Writer({source: "image" if len(source.shape) == 3 else "x"})
    lines = [f"input {writer.names[source]}: {list(source.shape)} in {list(input_range)}"]
    counts = Counter[str]()
    for term in hidden:
        (prediction,) = term.parts
        kind = next((t.op for t in prediction.within() if t.op in ("dense", "conv")), "hidden")
        counts[kind] += 1
        name = writer.names[term] = f"{kind}{counts[kind]}"
        text = writer.prediction(name, prediction)
        if not isinstance(phi := term.activation, Linear):
            text = f"{phi.name}({', '.join([text, *map(str, phi.options.values())])})"
        lines.append(f"layer {name} = {text}")
    text = writer.prediction(OUTPUT, output)
    lines.append(f"output {OUTPUT} = {f'{loss}({text})' if loss else text}")
    return "\n".join(lines) + "\n", writer.parameters


def _layers(output: Term) -> list[Term]:
    found, predictions = set[Term](), [output]
    while predictions:
        for term in predictions.pop().within():
            if term.op in ("input", "layer") and term not in found:
                found.add(term)
                predictions += term.parts
    return sorted(found, key=lambda term: term.serial)


class _Writer:
    def __init__(self, names: dict[Term, str]) -> None:
        self.names = names
        self.parameters: dict[str, Array] = {}

    def prediction(self, layer: str, term: Term) -> str:
        stems = itertools.chain([layer], (f"{layer}.{k}" for k in itertools.count(2)))
        return self._text(term, stems)

    def _text(self, term: Term, stems: Iterator[str]) -> str:
        if term in self.names:
            return self.names[term]
        arguments = [self._text(part, stems) for part in term.parts]
        if term.op == "+":
            return " + ".join(arguments)
        if term.op == "*":
            return f"{term.options['gain']} * ({arguments[0]})"
        options: dict[str, Any] = dict(term.options)
        if term.op in ("dense", "conv"):
            stem = next(stems)
            arguments.append(str(len(term.weight)))
            self.parameters[f"{stem}.weight"] = term.weight
            if term.bias.any():
                self.parameters[f"{stem}.bias"] = term.bias
            else:
                options["bias"] = "false"
        arguments += [f"{name}={_literal(value)}" for name, value in options.items()]
        return f"{term.op}({', '.join(arguments)})"


def _literal(value: object) -> object:
    if isinstance(value, tuple):
        return value[0] if len(set(value)) == 1 else list(value)
    return value
