"""A `Term` as the layers of a `.dpc` file, and their parameters."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop.terms import WEIGHTED, Term, Unsupported
from diffpc_compiler.network import Linear

OUTPUT = "y"

Bands = Mapping[Term, Sequence[Array]]
"""For a term that is written as a sum of several, a mask of the weights that each one has."""


@dataclass(frozen=True)
class Written:
    text: str
    parameters: Mapping[str, Array]
    terms: Mapping[str, Term]
    """The term that each weight comes from."""


def write_layers(
    output: Term, loss: str, input_range: tuple[float, float], bands: Bands
) -> Written:
    """Layers get our names, so no foreign name reaches the text. `output` must be resolved."""
    source, *hidden = _layers(output)
    if any(term.op == "input" for term in hidden):
        raise Unsupported("the input is read in two different shapes")
    writer = _Writer({source: "image" if len(source.shape) == 3 else "x"}, bands)
    lines = [f"input {writer.names[source]}: {list(source.shape)} in {list(input_range)}"]
    counts = Counter[str]()
    for term in hidden:
        (prediction,) = term.parts
        kind = next((t.op for t in prediction.within() if t.op in WEIGHTED), "hidden")
        counts[kind] += 1
        name = writer.names[term] = f"{kind}{counts[kind]}"
        text = writer.prediction(name, prediction)
        if not isinstance(phi := term.activation, Linear):
            text = f"{phi.name}({', '.join([text, *map(str, phi.options.values())])})"
        lines.append(f"layer {name} = {text}")
    text = writer.prediction(OUTPUT, output)
    lines.append(f"output {OUTPUT} = {f'{loss}({text})' if loss else text}")
    return Written("\n".join(lines) + "\n", writer.parameters, writer.terms)


def _layers(output: Term) -> list[Term]:
    found, predictions = set[Term](), [output]
    while predictions:
        for term in predictions.pop().within():
            if term.op in ("input", "layer") and term not in found:
                found.add(term)
                predictions += term.parts
    return sorted(found, key=lambda term: term.serial)


class _Writer:
    def __init__(self, names: dict[Term, str], bands: Bands) -> None:
        self.names, self.bands = names, bands
        self.terms: dict[str, Term] = {}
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
        if term.op not in WEIGHTED:
            return _call(term, arguments)
        calls: list[str] = []
        for band in self.bands.get(term, [True]):
            stem, has_bias = next(stems), term.bias.any() and not calls
            self.terms[f"{stem}.weight"] = term
            self.parameters[f"{stem}.weight"] = term.parameter * band
            self.parameters |= {f"{stem}.bias": term.bias} if has_bias else {}
            options = {} if has_bias else {"bias": "false"}
            calls.append(_call(term, [*arguments, str(len(term.weight))], **options))
        return " + ".join(calls)


def _call(term: Term, arguments: Sequence[str], **more: str) -> str:
    options = (f"{name}={_literal(value)}" for name, value in {**term.options, **more}.items())
    return f"{term.op}({', '.join([*arguments, *options])})"


def _literal(value: object) -> object:
    if isinstance(value, tuple):
        return value[0] if len(set(value)) == 1 else list(value)
    return value
