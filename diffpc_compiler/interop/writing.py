"""Terms as the layers of a `.dpc` file, and their parameters."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop.naming import claim
from diffpc_compiler.interop.terms import WEIGHTED, Term, Unsupported, inputs_under, layers_under
from diffpc_compiler.network import Linear

Bands = Mapping[Term, Sequence[Array]]
"""For a term that is written as a sum of several, a mask of the weights that each one has."""


class Input(NamedTuple):
    name: str
    in_file: str
    range: tuple[float, float]


class Output(NamedTuple):
    name: str
    term: Term
    loss: str


@dataclass(frozen=True)
class Written:
    text: str
    parameters: Mapping[str, Array]
    terms: Mapping[str, Term]
    """The term that each weight comes from."""


def write_layers(inputs: Sequence[Input], outputs: Sequence[Output], bands: Bands) -> Written:
    """Hidden layers get our names, and not the file's. The outputs' terms must be resolved."""
    writer, lines, predictions = _Writer({}, bands), [], [output.term for output in outputs]
    for name, in_file, span in inputs:
        source, *others = inputs_under(predictions, in_file)
        if others:
            raise Unsupported(f"the input {in_file!r} is read in two different shapes")
        writer.names[source] = name
        lines.append(f"input {name}: {list(source.shape)} in {list(span)}")
    taken = {*writer.names.values(), *(output.name for output in outputs)}
    for term in (term for term in layers_under(predictions) if term.op == "layer"):
        (prediction,) = term.parts
        kind = next((t.op for t in prediction.within() if t.op in WEIGHTED), "hidden")
        name = writer.names[term] = claim((f"{kind}{n}" for n in itertools.count(1)), taken)
        text = writer.prediction(name, prediction)
        if not isinstance(phi := term.activation, Linear):
            text = f"{phi.name}({', '.join([text, *map(str, phi.options.values())])})"
        lines.append(f"layer {name} = {text}")
    for name, term, loss in outputs:
        text = writer.prediction(name, term)
        lines.append(f"output {name} = {f'{loss}({text})' if loss else text}")
    return Written("\n".join(lines) + "\n", writer.parameters, writer.terms)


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
